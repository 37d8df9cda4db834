//! The form that all advice takes.

pub struct Advice {
    pub cause: String,
    /// It holds no measured figure, so consumers that failed alike have the same.
    pub remedy: String,
}

pub fn advice(cause: impl Into<String>, remedy: impl Into<String>) -> Advice {
    Advice { cause: cause.into(), remedy: remedy.into() }
}
