"""A stand-in for a phone: the real adbd and sshd, in a root of its own that has only mksh and toybox.

This adbd asks for no key and listens everywhere. So it runs as nobody, with no vsock, in a network namespace that has
only loopback. The test's own thread joins that namespace, and with it all that the test starts.
"""

import contextlib
import ctypes
import os
import re
import shlex
import shutil
import socket
import subprocess
import sysconfig
from pathlib import Path

import psutil

from devicemark.support.process import Process
from support.commands import wait_for

PROGRAMS = Path(__file__).parents[2] / ".cache/device"
ADB, SSH = "adb:127.0.0.1:5599", "ssh://nobody@127.0.0.1:2222"
HOME = '/home/it\'s my "own" $home'
_NOBODY, _NEW_NETWORK = 65534, 0x40000000
_LIBRARIES = f"lib/{sysconfig.get_config_var('MULTIARCH')}"
PROPERTIES = {"ro.product.model": "Pixel 9", "ro.soc.model": "Tensor G4", "ro.build.version.release": "15"}
PROPERTIES["ro.serialno"] = "SECRET123"
THERMAL = """IsStatusOverride: false
ThermalEventListeners:
\tcallbacks: 1
Thermal Status: {status}
Cached temperatures:
\tTemperature{{mValue=71.0, mType=0, mName=BIG, mStatus=0}}
HAL Ready: true
HAL connection:
\tThermalHAL AIDL 1  connected: yes
Current temperatures from HAL:
\tTemperature{{mValue={heat}, mType=0, mName=BIG, mStatus=0}}
\tTemperature{{mValue=-3.4028235E38, mType=9, mName=TPU, mStatus=0}}
\tTemperature{{mValue=30.5, mType=3, mName=VIRTUAL-SKIN, mStatus=0}}
\tTemperature{{mValue=96.0, mType=8, mName=soc, mStatus=0}}
Current cooling devices from HAL:
\tCoolingDevice{{mValue=0, mType=2, mName=thermal-cpufreq-0}}
Temperature static thresholds from HAL:
\tTemperatureThreshold{{mType=3, mName=VIRTUAL-SKIN, mHotThrottlingThresholds=[NaN, 39.0, 43.0]}}
"""
BATTERY = """Current Battery Service state:
  AC powered: false
  USB powered: {plugged}
  Wireless powered: false
  Max charging voltage: 5000000
  Charge counter: {charge}
  level: 12
  voltage: 3628
  temperature: 281
"""


@contextlib.contextmanager
def only_loopback():
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net", "rb") as usual:
        assert libc.unshare(_NEW_NETWORK) == 0, os.strerror(ctypes.get_errno())
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(usual.fileno(), _NEW_NETWORK) == 0


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def write_build(folder, llama_server):
    """The program with its libraries beside it, as in one of llama.cpp's archives."""
    folder.mkdir(parents=True)
    shutil.copy(llama_server, folder / "llama-server")
    listed = subprocess.check_output(["ldd", llama_server], text=True)
    for path in map(Path, re.findall(r"=> (/.+) \(", listed)):
        if not path.is_relative_to("/lib") and not path.is_relative_to("/usr/lib"):
            for name in {path.name, path.resolve().name}:
                (folder / name).symlink_to(path.resolve())
    return folder.parent


class Phone:
    def __init__(self, folder, llama_server):
        self.root, self._host, self._system = folder / "phone", folder / "host", None
        # A build may load more libraries than it names.
        self._libraries = Path(llama_server).resolve().parents[1] / "lib"
        self._write_root()
        self._write_host()
        self.set_state()
        self.environment = {"PATH": f"{self._host}{os.pathsep}{os.environ['PATH']}"}

    def __enter__(self):
        self._adb_server = Process([str(self._host / "adb"), "nodaemon", "server"])
        wait_for(lambda: _listens(5098), 30)
        self.boot()
        return self

    def __exit__(self, *_):
        self._system.close()
        self._adb_server.close()

    def boot(self):
        """Or reboot: every process ends, and the files stay."""
        if self._system:
            self._system.close()
            wait_for(lambda: not _listens(5599) and not _listens(2222), 30)
        interfaces = subprocess.check_output(["ip", "-o", "link", "show", "up"], text=True)
        assert [line.split()[1] for line in interfaces.splitlines()] == ["lo:"]
        binds = {"/dev": "dev", f"/{_LIBRARIES}": _LIBRARIES, "/lib64": "lib64", self._libraries: "usr/lib"}
        mounts = [["mount", "--rbind", source, self.root / target] for source, target in binds.items()]
        mounts = [
            *(one for one in mounts if Path(one[2]).exists()),
            ["mount", "-t", "proc", "proc", self.root / "proc"],
        ]
        start = ["exec", "env", "-i", shutil.which("chroot"), f"--userspec={_NOBODY}:{_NOBODY}", self.root, "/init"]
        script = " && ".join(shlex.join(map(str, words)) for words in [*mounts, start])
        self._system = Process(["unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-c", script])
        wait_for(lambda: not self._system.is_running() or (_listens(5599) and _listens(2222)), 30)
        assert self._system.is_running(), self._system.log()
        self.plug_in()

    def plug_in(self):
        self.adb("disconnect")
        self.adb("connect", "127.0.0.1:5599")
        self.adb("wait-for-device")

    def adb(self, *words):
        return subprocess.check_output([self._host / "adb", *words], text=True, timeout=60)

    def processes(self, name):
        found = []
        for process in psutil.Process(self._system.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.name() == name and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def folder(self, address):
        ours = "data/local/tmp/devicemark" if address.startswith("adb") else f"{HOME[1:]}/.cache/devicemark"
        return self.root / ours

    def set_state(self, heat=33.1, status=0, wakefulness="Awake"):
        (self.root / "state/thermalservice").write_text(THERMAL.format(heat=heat, status=status))
        (self.root / "state/battery").write_text(BATTERY.format(plugged="true", charge=472500))
        (self.root / "state/power").write_text(f"Power Manager State:\n  mWakefulness={wakefulness}\n")

    def _write_root(self):
        root, owned = self.root, ("data/local/tmp", HOME[1:], "keys")
        for name in ("bin", "dev", "etc", "proc", "state", "lib64", "usr/lib", _LIBRARIES, *owned):
            (root / name).mkdir(parents=True)
        for name in (
            "bin/toybox",
            "bin/mksh",
            "usr/sbin/adbd",
            "usr/sbin/sshd",
            *PROGRAMS.glob("usr/lib/openssh/sshd-*"),
        ):
            shutil.copy(PROGRAMS / name, root / "bin")
        for library in (PROGRAMS / "usr" / _LIBRARIES).rglob("*.so*"):
            shutil.copy(library, root / "lib")
        (root / "bin/sh").symlink_to("mksh")
        for name in subprocess.check_output([root / "bin/toybox"], text=True).split():
            (root / "bin" / name).symlink_to("toybox")
        cases = "".join(f"{name}) echo '{value}';; " for name, value in PROPERTIES.items())
        write_script(root / "bin/getprop", f"case $1 in {cases}*) echo;; esac")
        write_script(root / "bin/dumpsys", "cat /state/$1")
        (root / "etc/passwd").write_text(f"nobody:x:{_NOBODY}:{_NOBODY}::{HOME}:/bin/sh\nsshd:x:99:99::/:/bin/false\n")
        source = Path(__file__).with_name("no_vsock.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", root / "lib/no_vsock.so", source], check=True)
        for key in (root / "keys/host", root / "keys/user"):
            subprocess.run([PROGRAMS / "usr/bin/ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        settings = ["ListenAddress 127.0.0.1:2222", "HostKey /keys/host", "AuthorizedKeysFile /keys/user.pub"]
        settings += ["SshdSessionPath /bin/sshd-session", "SshdAuthPath /bin/sshd-auth", "PidFile none"]
        settings += ["StrictModes no", "PasswordAuthentication no", "PerSourcePenalties no"]
        (root / "etc/sshd_config").write_text("\n".join(settings) + "\n")
        daemons = "ADBD_PORT=5599 LD_PRELOAD=/lib/no_vsock.so adbd &\n/bin/sshd -D -e -f /etc/sshd_config &"
        write_script(root / "init", f"export PATH=/bin\n[ -e /lib/no_vsock.so ] || exit\n{daemons}\nwait")
        for path in (*(root / name for name in owned), root / "keys/host"):
            os.chown(path, _NOBODY, _NOBODY)
        root.chmod(0o755)

    def _write_host(self):
        self._host.mkdir()
        libraries = os.pathsep.join(str(PROGRAMS / "usr" / _LIBRARIES / part) for part in ("", "android"))
        settings = ["ADB_MDNS=0", "ADB_USB=0", "ADB_EMU=0", f"HOME={self._host}", f"LD_LIBRARY_PATH={libraries}"]
        adb = shlex.join(["env", *settings, str(PROGRAMS / "usr/bin/adb"), "-P", "5098"])
        write_script(self._host / "adb", f'exec {adb} "$@"')
        (self._host / "known").write_text(f"[127.0.0.1]:2222 {(self.root / 'keys/host.pub').read_text()}")
        ssh = [PROGRAMS / "usr/bin/ssh", "-F", "none", "-i", self.root / "keys/user", "-oIdentitiesOnly=yes"]
        ssh += ["-oIdentityAgent=none", f"-oUserKnownHostsFile={self._host / 'known'}"]
        write_script(self._host / "ssh", f'exec {shlex.join(map(str, ssh))} "$@"')


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
