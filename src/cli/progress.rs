//! A progress bar that appears only on a terminal, and only once a run has proved long.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(steps: usize) -> Progress {
        let bar = ProgressBar::with_draw_target(Some(steps as u64), ProgressDrawTarget::hidden());
        Progress(bar.with_finish(ProgressFinish::AndClear))
    }

    /// One that shows a share and the time left, since a count of steps says little.
    pub fn of_run() -> Progress {
        let progress = Progress::new(0);
        if let Ok(style) = ProgressStyle::with_template("running {wide_bar} {percent}%, {eta} left") {
            progress.0.set_style(style);
        }
        progress
    }

    pub fn step(&self) {
        self.show_if_long();
        self.0.inc(1);
    }

    pub fn reach(&self, taken: u64, expected: u64) {
        self.show_if_long();
        self.0.update(|state| {
            state.set_len(expected.max(taken));
            state.set_pos(taken);
        });
    }

    fn show_if_long(&self) {
        if self.0.is_hidden() && self.0.elapsed() > Duration::from_millis(500) {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
        }
    }
}
