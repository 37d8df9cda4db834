//! Keeps OpenSSL usable until the process has gone.

/// Call this before a librdkafka client is created, even one without TLS.
///
/// Each of librdkafka's threads draws random numbers from OpenSSL. If librdkafka is the first to use OpenSSL, OpenSSL
/// registers an exit handler that frees its global state, and a client that is still open or closing on another thread
/// then crashes the process as it exits. The openssl crate initialises it without that handler.
pub fn init_openssl() {
    openssl::init();
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use crate::kafka::{Admin, Connection, MockBroker, Properties};

    const FIRST_CLIENT: &str = "LAGBENCH_TEST_FIRST_CLIENT";

    /// Exit handlers run in reverse order, so this runs after any that OpenSSL registers later.
    extern "C" fn use_openssl_at_exit() {
        let is_usable = openssl::rand::rand_bytes(&mut [0; 8]).is_ok();
        signal_hook::low_level::exit(if is_usable { 42 } else { 1 });
    }

    /// OpenSSL is initialised once for each process, so the test starts itself again for each way to get a client.
    #[test]
    fn openssl_is_not_torn_down_under_clients_that_outlive_main() {
        let Ok(first_client) = std::env::var(FIRST_CLIENT) else {
            let broker = MockBroker::start("orders", 1).unwrap();
            for first_client in ["mock".to_owned(), broker.connection().brokers] {
                let mut again = Command::new(std::env::current_exe().unwrap());
                again.arg("openssl_is_not_torn_down").env(FIRST_CLIENT, &first_client);
                assert_eq!(again.output().unwrap().status.code(), Some(42), "{first_client}");
            }
            return;
        };
        // SAFETY: the handler is a plain function, which lives as long as the process.
        unsafe { libc::atexit(use_openssl_at_exit) };
        match first_client.as_str() {
            "mock" => drop(MockBroker::start("orders", 1).unwrap()),
            address => drop(Admin::connect(&Connection::new(address, Properties::new())).unwrap()),
        }
    }
}
