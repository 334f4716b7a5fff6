#!/usr/bin/env bash
# Runs an x86-64 Linux program on an emulated Skylake-X, which has AVX-512 (qemu has none).
# Prints the program's output and exits with its status.
#
#     bochs.sh PROGRAM [ARGUMENT...]
set -euo pipefail

program=$(realpath "$1")
shift
kernel=${XDG_CACHE_HOME:-$HOME/.cache}/gg/vmlinuz
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Debian's cloud kernel is small and boots fast. It is unpacked, never installed.
if [[ ! -s $kernel ]]; then
    package=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends:/ && !n++ {print $2}')
    apt-get download -qq -o APT::Sandbox::User=root "$package"
    dpkg-deb --fsys-tarfile ./*.deb | tar -x --wildcards './boot/vmlinuz-*'
    install -D boot/vmlinuz-* "$kernel"
fi

mkdir -p root/{bin,lib} iso
cp /bin/busybox root/bin/
cp "$program" root/bin/program
loader=/lib64/ld-linux-x86-64.so.2
install -D "$loader" "root$loader"
{ ldd "$program" || true; } | awk '/=> \// {print $3}' | xargs -r cp -t root/lib
cat >root/init <<INIT
#!/bin/busybox sh
echo "-- begin"
LD_LIBRARY_PATH=/lib /bin/program ${*@Q}
echo "-- status \$?"
/bin/busybox stty sane # waits until the serial line has sent everything
/bin/busybox poweroff -f
INIT
chmod +x root/init
(cd root && find . | cpio --quiet -o -H newc) >iso/initrd

cp "$kernel" /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 iso/
cat >iso/isolinux.cfg <<CONFIG
default linux
label linux
kernel vmlinuz
append initrd=initrd console=ttyS0,115200 quiet nokaslr mitigations=off cryptomgr.notests \
clearcpuid=xsaves,xsavec,pku init_on_alloc=0 audit=0 lsm=capability
CONFIG
xorriso -report_about SORRY -as mkisofs -quiet -o boot.iso -b isolinux.bin -c boot.cat \
    -no-emul-boot -boot-load-size 4 -boot-info-table iso 2>xorriso.log || { cat xorriso.log; exit 1; }

cat >bochsrc <<CONFIG
cpu: model=corei7_skylake_x, ips=50000000, reset_on_triple_fault=0
megs: 256
clock: sync=none
display_library: term
sound: driver=dummy
speaker: enabled=0
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial.txt
log: bochs.log
panic: action=fatal
CONFIG
printf 'c\nq\n' >commands
touch serial.txt

# Bochs exits with 1 even when all is well, so the verdict comes from the serial line.
TERM=vt100 timeout -s KILL 900 bochs -q -f bochsrc -rc commands </dev/null >screen.txt 2>&1 || true
tr -d '\r' <serial.txt >output.txt
status=$(sed -n 's/^-- status //p' output.txt)
if [[ -z $status ]]; then
    echo "bochs.sh: the program didn't finish" >&2
    tail -n 20 output.txt screen.txt bochs.log >&2
    exit 1
fi
sed -n '/-- begin$/,/^-- status /{//!p}' output.txt
exit "$status"
