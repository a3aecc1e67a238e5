#!/bin/sh
# Builds a Debian 12 system with systemd, sshd, chrony and a simulated GPIO chip, for image.py.
# Run as root on Debian 12 with mmdebstrap, e2fsprogs, gcc and make:  build.sh WORK_DIRECTORY
set -eu
mkdir -p "$1"
cd "$1"

[ -d root ] || mmdebstrap --variant=apt \
    --include=systemd-sysv,chrony,udev,dbus,kmod,sudo,openssh-server,python3-venv,tzdata \
    --include=linux-image-amd64,linux-headers-amd64,make bookworm root
kernel_version=$(ls root/lib/modules)

# Debian's kernels are built without gpio-sim, so the module is compiled from the kernel source.
if [ ! -f root/opt/gpio-sim/gpiosim.ko ]; then
    apt-get download linux-source-6.1
    mkdir -p root/opt/gpio-sim
    dpkg-deb --fsys-tarfile linux-source-6.1_*.deb | tar -xO ./usr/src/linux-source-6.1.tar.xz |
        tar -xJ -C root/opt/gpio-sim --transform 's|.*/||' --occurrence \
            linux-source-6.1/drivers/gpio/gpio-sim.c linux-source-6.1/drivers/gpio/gpiolib.h \
            linux-source-6.1/kernel/irq/irq_sim.c
    # irq_to_desc is not exported to modules.
    sed -i 's/handle_simple_irq(irq_to_desc(irqnum))/generic_handle_irq(irqnum)/' \
        root/opt/gpio-sim/irq_sim.c
    # gpio-sim resets a released line to its bias. A Pi keeps the output level: the worst case.
    sed -i '/^static void gpio_sim_free/,/^}/{/__assign_bit/d}' root/opt/gpio-sim/gpio-sim.c
    printf 'obj-m := gpiosim.o\ngpiosim-y := gpio-sim.o irq_sim.o\n' >root/opt/gpio-sim/Kbuild
    chroot root make -C "/lib/modules/$kernel_version/build" M=/opt/gpio-sim modules
fi

# Create a GPIO chip with a Pi 4's label and line count before sysinit.target.
cat >root/etc/systemd/system/gpio-sim.service <<'UNIT'
[Unit]
DefaultDependencies=no
After=sys-kernel-config.mount
Before=sysinit.target
[Service]
Type=oneshot
ExecStart=/bin/sh -ec 'modprobe configfs; mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config; \
  insmod /opt/gpio-sim/gpiosim.ko; cd /sys/kernel/config/gpio-sim; mkdir -p pi/bank; \
  echo 58 >pi/bank/num_lines; printf pinctrl-bcm2711 >pi/bank/label; echo 1 >pi/live'
[Install]
WantedBy=sysinit.target
UNIT
printf '[Match]\nName=e*\n[Network]\nDHCP=ipv4\n' >root/etc/systemd/network/guest.network
chroot root systemctl enable gpio-sim systemd-networkd

# As on Raspberry Pi OS: a user with sudo, and a firmware partition.
[ -f ssh-key ] || ssh-keygen -q -t ed25519 -N '' -f ssh-key
chroot root id pi >/dev/null 2>&1 || chroot root useradd -m -s /bin/bash pi
mkdir -p root/home/pi/.ssh root/boot/firmware
cp ssh-key.pub root/home/pi/.ssh/authorized_keys
chroot root chown -R pi: /home/pi
echo 'pi ALL=(ALL) NOPASSWD: ALL' >root/etc/sudoers.d/pi
printf 'dtparam=audio=on\n[cm4]\notg_mode=1\n' >root/boot/firmware/config.txt
echo door >root/etc/hostname
echo '127.0.0.1 localhost door' >root/etc/hosts
echo '/dev/vda / ext4 defaults 0 1' >root/etc/fstab

cp "root/boot/vmlinuz-$kernel_version" vmlinuz
cp "root/boot/initrd.img-$kernel_version" initrd
