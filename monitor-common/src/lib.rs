//! What the probes and the daemon share: the ring buffer's record, and the probes' settings.

#![no_std]

use bytemuck::{Pod, Zeroable};

/// Limits on the bytes that follow an exec record. With the record they must fit one per-CPU map value (32 KiB).
pub const MAX_PATH_BYTES: usize = 1024;
pub const MAX_ARGS_BYTES: usize = 12 * 1024;
pub const MAX_ENV_BYTES: usize = 16 * 1024;

/// Values of [`Record::kind`].
pub mod kind {
    /// `subject` was created by `actor`.
    pub const FORK: u16 = 1;
    /// Followed by the path, the arguments and the environment. `actor` is the parent.
    pub const EXEC: u16 = 2;
    /// The last thread of `subject` is leaving. `value` is the wait status.
    pub const EXIT: u16 = 3;
    /// `actor` sent signal `value` to `subject`.
    pub const SIGNAL: u16 = 4;
    /// The kernel's last SIGKILL to `subject` came from the OOM killer.
    pub const OOM_KILL: u16 = 5;
    /// `subject`, a watched process, began to listen on a TCP port.
    pub const LISTEN: u16 = 6;
    /// A connection to a watched port was established.
    pub const ACCEPT: u16 = 7;
    /// `subject` tried to connect to a watched port.
    pub const DIAL: u16 = 8;
}

/// Bits of [`Record::flags`].
pub mod flag {
    pub const PATH_CUT: u16 = 1;
    pub const ARGS_CUT: u16 = 1 << 1;
    /// The signal has already doomed the whole thread group.
    pub const FATAL: u16 = 1 << 2;
    pub const FROM_KERNEL: u16 = 1 << 3;
    pub const REFUSED: u16 = 1 << 4;
}

/// Indexes in the array that counts dropped records.
pub mod drops {
    pub const ALL: u32 = 0;
    /// Those of [`kind::ACCEPT`](crate::kind::ACCEPT).
    pub const CONNECTIONS: u32 = 1;
}

/// Values in the map of watched ports. The probe sets the second, and the daemon sets the first again.
pub const PORT_WATCHED: u8 = 1;
pub const PORT_HAD_LOST_CONNECTION: u8 = 2;

/// A thread group. `pid` is as the daemon's PID namespace sees it, and 0 outside that namespace.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Task {
    pub start_nanos: u64,
    pub pid: u32,
    pub uid: u32,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    pub at_nanos: u64,
    /// How many records had been dropped before this one, which places each gap in the stream.
    pub drops: u64,
    pub cgroup_id: u64,
    pub subject: Task,
    pub actor: Task,
    pub port: Port,
    pub parent_pid: u32,
    pub value: u16,
    pub kind: u16,
    pub flags: u16,
    /// The executable's path, last component first, each ended by a NUL.
    pub path_len: u16,
    pub args_len: u16,
    pub env_len: u16,
}

/// A TCP port in a network namespace, which is named by its inode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Port {
    pub namespace: u32,
    pub number: u32,
}

impl Port {
    /// The key in the map of watched ports.
    pub const fn key(self) -> u64 {
        (self.namespace as u64) << 32 | self.number as u64
    }

    pub const fn from_key(key: u64) -> Port {
        Port { namespace: (key >> 32) as u32, number: key as u32 }
    }
}

/// How much of a base name the probes compare: enough to tell `headless_shell` from `head`.
pub const NAME_KEY_BYTES: usize = 5;

/// The key in the map of executables whose start wakes the daemon.
#[inline(always)]
pub fn name_key(name: &[u8]) -> u64 {
    name.iter().take(NAME_KEY_BYTES).take_while(|byte| **byte != 0).fold(0, |key, byte| key << 8 | u64::from(*byte))
}

macro_rules! layout {
    ($($field:ident = $structure:literal . $member:literal,)*) => {
        /// Byte offsets of kernel fields. rustc emits no CO-RE relocations, so the daemon looks them up in BTF.
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(C)]
        pub struct Layout {
            $(pub $field: u32,)*
        }

        impl Layout {
            pub const UNSET: Layout = Layout { $($field: 0,)* };

            /// Fills each field from `offset_of(structure, member)`.
            pub fn resolve<E>(offset_of: impl Fn(&str, &str) -> Result<u32, E>) -> Result<Layout, E> {
                Ok(Layout { $($field: offset_of($structure, $member)?,)* })
            }
        }
    };
}

layout! {
    task_pid = "task_struct"."pid",
    task_leader = "task_struct"."group_leader",
    task_parent = "task_struct"."real_parent",
    task_thread_pid = "task_struct"."thread_pid",
    task_start = "task_struct"."start_boottime",
    task_signal = "task_struct"."signal",
    task_exit_code = "task_struct"."exit_code",
    task_mm = "task_struct"."mm",
    pid_level = "pid"."level",
    pid_numbers = "pid"."numbers",
    upid_number = "upid"."nr",
    upid_namespace = "upid"."ns",
    pid_namespace_inode = "pid_namespace"."ns.inum",
    signal_live = "signal_struct"."live",
    signal_flags = "signal_struct"."flags",
    signal_exit_code = "signal_struct"."group_exit_code",
    mm_executable = "mm_struct"."exe_file",
    mm_args_start = "mm_struct"."arg_start",
    mm_args_end = "mm_struct"."arg_end",
    mm_env_end = "mm_struct"."env_end",
    file_mount = "file"."f_path.mnt",
    file_dentry = "file"."f_path.dentry",
    dentry_parent = "dentry"."d_parent",
    dentry_name = "dentry"."d_name.name",
    mount_vfsmount = "mount"."mnt",
    mount_root = "mount"."mnt.mnt_root",
    mount_parent = "mount"."mnt_parent",
    mount_point = "mount"."mnt_mountpoint",
    socket_local_port = "sock_common"."skc_num",
    socket_remote_port = "sock_common"."skc_dport",
    socket_local_address = "sock_common"."skc_rcv_saddr",
    socket_remote_address = "sock_common"."skc_daddr",
    socket_net = "sock_common"."skc_net",
    net_inode = "net"."ns.inum",
}
