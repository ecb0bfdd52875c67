//! What `std` would bring into scope, and the domain, which nearly every file needs.

pub use alloc::borrow::ToOwned;
pub use alloc::boxed::Box;
pub use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
pub use alloc::rc::Rc;
pub use alloc::string::{String, ToString};
pub use alloc::sync::Arc;
pub use alloc::vec::Vec;
pub use alloc::{format, vec};
pub use core::time::Duration;
pub use core::{fmt, mem};

pub use serde::{Deserialize, Deserializer, Serialize, Serializer};
pub use strum::IntoStaticStr;

pub use crate::domain::*;
