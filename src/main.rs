/// Serves librdkafka too, which allocates each message on one thread and frees it on another.
/// With glibc's allocator that costs a third of the drain rate.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    lagbench::main()
}
