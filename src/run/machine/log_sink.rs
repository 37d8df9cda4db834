//! Opens what a process logs to, and reads the other end at the stated speed.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;

use anyhow::Result;
use nix::sys::termios;

use crate::base::clock::{self, MILLISECOND, MachineTime, Nanos, SECOND};
use crate::consumer::{Log, LogSink};

pub fn open(log: &Log, file: &Path) -> Result<Stdio> {
    let (reader, writer): (OwnedFd, OwnedFd) = match log.to {
        LogSink::Null => return Ok(Stdio::null()),
        LogSink::Stdout => return Ok(Stdio::inherit()),
        LogSink::File => return Ok(File::create(file)?.into()),
        LogSink::Pipe => std::io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
        LogSink::Terminal => {
            let terminal = nix::pty::openpty(None, None)?;
            // Raw, so that a line reaches the reader at the length that was written.
            let mut mode = termios::tcgetattr(&terminal.slave)?;
            termios::cfmakeraw(&mut mode);
            termios::tcsetattr(&terminal.slave, termios::SetArg::TCSANOW, &mode)?;
            // Unlike the originals, the copies are not inherited by other children.
            (terminal.master.try_clone()?, terminal.slave.try_clone()?)
        }
    };
    let speed = log.reader.map(|bandwidth| bandwidth.0.0);
    std::thread::spawn(move || drain(reader.into(), speed));
    Ok(writer.into())
}

/// Reads until the writer closes the pipe. After an idle time, it may read up to 20 ms' worth of bytes at once.
fn drain(mut reader: File, bytes_per_second: Option<u64>) {
    let mut buffer =
        vec![0; bytes_per_second.map_or(1 << 16, |speed| (speed / 200).clamp(1, 1 << 16)) as usize];
    let mut free_at = MachineTime::default();
    while let Ok(count @ 1..) = reader.read(&mut buffer) {
        if let Some(speed) = bytes_per_second {
            let now = clock::machine();
            free_at = (now - 20 * MILLISECOND).max(free_at) + count as Nanos * SECOND / speed as Nanos;
            std::thread::sleep(clock::duration(free_at - now));
        }
    }
}
