"""CPU kernels, written as LLVM's vector instructions and compiled for the processor at hand."""
