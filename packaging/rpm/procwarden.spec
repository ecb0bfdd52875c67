# Packs the unpacked tarball, whose static binary does not depend on the distribution's glibc.
# `cargo xtask package` defines package_version, package_release, unpacked and config_file.

# The binary is stripped and the manual pages are compressed already, and the binary may be for another architecture.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# Every rpm reads xz, and older ones do not read zstd.
%global _binary_payload w6.xzdio

Name: procwarden
Version: %{package_version}
Release: %{package_release}
Summary: Reaper of leaked browsers, servers, workers and jobs
License: (MIT OR Apache-2.0) AND LGPL-2.1-or-later
AutoReqProv: no
# For `systemctl reload`.
Requires: /usr/bin/kill

%description
procwarden follows every fork, exec and exit with eBPF. When the program that
controls an automated browser dies, it kills what was left behind and says
why. It finds the servers, workers and jobs that agents and CI abandon, flags
zombies and sockets in CLOSE_WAIT, and writes a JSON log for a SIEM.

%install
mkdir -p "%{buildroot}/etc/procwarden/config.d"
install -m 644 "%{config_file}" "%{buildroot}/etc/procwarden/config.toml"
cp -a "%{unpacked}" "%{buildroot}/usr"

# $1 is how many versions will be installed afterwards. An upgrade leaves a disabled or stopped service as it is.
%post
if [ "$1" -eq 1 ]; then
    systemctl --quiet enable procwarden.service || :
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ "$1" -eq 1 ]; then
        systemctl start procwarden.service || :
    else
        systemctl try-restart procwarden.service || :
    fi
fi

%preun
if [ "$1" -eq 0 ]; then
    systemctl --quiet disable procwarden.service || :
    if [ -d /run/systemd/system ]; then
        systemctl stop procwarden.service || :
    fi
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%files
%dir /etc/procwarden
%dir /etc/procwarden/config.d
%config(noreplace) /etc/procwarden/config.toml
/usr/bin/procwarden
/usr/lib/systemd/system/procwarden.service
/usr/share/bash-completion/completions/procwarden
/usr/share/fish/vendor_completions.d/procwarden.fish
/usr/share/zsh/site-functions/_procwarden
%dir /usr/share/doc/procwarden
%license /usr/share/doc/procwarden/LICENSE-*
%license /usr/share/doc/procwarden/copyright
%doc /usr/share/doc/procwarden/README.md
%doc /usr/share/doc/procwarden/docs
%doc /usr/share/doc/procwarden/examples
%doc /usr/share/man/man*/*
