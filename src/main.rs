fn main() -> std::process::ExitCode {
    lagbench::main()
}
