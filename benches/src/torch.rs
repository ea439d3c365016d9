//! PyTorch, in a Python process of its own. `peers/torch_ops.py` says what passes between the two.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use qgemm::Device;
use workload::Rotation;

use crate::op_case::Input;

const SCRIPT: &str = include_str!("../peers/torch_ops.py");

pub struct Torch {
    process: Child,
    replies: BufReader<ChildStdout>,
    pub has_humming: bool,
}

impl Torch {
    /// On the GPU of `device`. `None`, with a notice, if Python or PyTorch is missing.
    pub fn start(device: &Device) -> Result<Option<Self>> {
        let number = device.info().gpu.as_ref().context("no GPU")?.number;
        let mut command = Command::new("python3");
        command
            .args(["-c", SCRIPT, &number.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let why_not = match command.spawn() {
            Err(error) => format!("can't run python3 ({error})"),
            Ok(mut process) => {
                let replies = BufReader::new(process.stdout.take().context("no pipe")?);
                let mut torch = Self { process, replies, has_humming: true };
                match torch.read_line()?.as_str() {
                    "ready with Humming" => return Ok(Some(torch)),
                    "ready" => {
                        torch.has_humming = false;
                        return Ok(Some(torch));
                    }
                    "" => "Python ended at once".to_owned(),
                    reason => reason.to_owned(),
                }
            }
        };
        eprintln!("PyTorch is left out: {why_not}");
        Ok(None)
    }

    /// The median time of one call of the script's `operator`, and the `bytes` of its result.
    pub fn time(
        &mut self,
        operator: &str,
        inputs: &[&Input],
        rotation: Rotation,
        bytes: usize,
    ) -> Result<(Duration, Vec<u8>)> {
        let mut request = format!("{operator} {} {}", rotation.calls, rotation.copies);
        for Input { dtype, shape, .. } in inputs {
            let extents: Vec<_> = shape.iter().map(usize::to_string).collect();
            request += &format!(" {}:{}", dtype.name().to_lowercase(), extents.join("x"));
        }
        let pipe = self.process.stdin.as_mut().context("no pipe")?;
        writeln!(pipe, "{request}")?;
        inputs.iter().try_for_each(|input| pipe.write_all(&input.bytes))?;

        let seconds = self.read_line()?.parse().context("Python gave no time")?;
        let mut result = vec![0; bytes];
        self.replies.read_exact(&mut result)?;
        Ok((Duration::try_from_secs_f64(seconds)?, result))
    }

    fn read_line(&mut self) -> Result<String> {
        let mut line = String::new();
        self.replies.read_line(&mut line)?;
        Ok(line.trim_end().to_owned())
    }
}

impl Drop for Torch {
    fn drop(&mut self) {
        // After an error it may be stuck in the middle of a reply. If it has ended, both fail harmlessly.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
