//! What this host is called in events.

use std::env;

use monitor_core::domain::Text;

/// The kernel's name in a pod is the pod's, so the DaemonSet puts the node's here.
const VARIABLE: &str = "PROCWARDEN_HOST_NAME";

pub fn get() -> Text {
    let given = env::var_os(VARIABLE).map(|name| Text::new(name.as_encoded_bytes().trim_ascii()));
    given.filter(|name| !name.is_empty()).unwrap_or_else(of_kernel)
}

/// A log may have been begun before the variable was set.
pub fn is_this_host(name: &str) -> bool {
    name == get().as_str() || name == of_kernel().as_str()
}

fn of_kernel() -> Text {
    Text::new(nix::unistd::gethostname().unwrap_or_default().as_encoded_bytes())
}
