"""CPU kernels. Each `write_*` function generates LLVM IR, which llvmlite compiles for the host processor."""
