//! The probes. All are raw tracepoints, which need neither tracefs nor kprobes, and use no helper newer than Linux 5.10.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod exec;
mod kernel;
mod lifecycle;
mod output;
mod signal;
mod socket;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects a program that can reach this loop.
    loop {}
}
