use std::process::ExitCode;

use tikv_jemalloc_ctl::{background_thread, max_background_threads};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    // One thread gives freed memory back to the system even while the gateway is idle. Not every
    // platform has it.
    let _ = max_background_threads::write(1).and_then(|()| background_thread::write(true));
    flink_rest_gateway::app::cli::main()
}
