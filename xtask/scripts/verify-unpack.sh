#!/bin/bash
# Makes root/ a system that boots from the .deb files in this folder, without running a program of theirs.
set -euo pipefail
umask 022

mkdir -p root/opt root/usr/{bin,lib,local,sbin} root/var/lib/dpkg/info
ln --symbolic usr/{bin,lib,sbin} root
for package in *.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar --extract --verbose --keep-directory-symlink --directory root |
        sed 's|^\./$|./.|; s|^\.||; s|/$||' >"root/var/lib/dpkg/info/${package%%_*}.list"
    # So that dpkg checks the dependencies of what is installed later.
    { dpkg-deb --field "$package"; printf 'Status: install ok installed\n\n'; } >>root/var/lib/dpkg/status
done
cp root/usr/share/base-passwd/passwd.master root/etc/passwd
cp root/usr/share/base-passwd/group.master root/etc/group
touch root/etc/machine-id
