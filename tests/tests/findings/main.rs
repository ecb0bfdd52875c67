//! The leaks in which the owner lives, with stand-ins for browsers and launchers. Each finding appears once, and
//! clears when its cause is gone.

mod crashes;
mod idle;
mod sockets;
mod wedged;
mod zombies;
