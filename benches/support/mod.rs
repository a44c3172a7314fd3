//! What the benchmarks of the whole program share.

pub mod inputs;

use std::time::Instant;

use indexmap::IndexMap;

pub const BINARY: &str = env!("CARGO_BIN_EXE_tvmscript");

/// Figures, by what was measured. Times are in milliseconds.
#[derive(Default)]
pub struct Samples(IndexMap<String, Vec<f64>>);

impl Samples {
    pub fn add(&mut self, name: &str, figure: f64) {
        self.0.entry(name.into()).or_default().push(figure);
    }

    pub fn time<T>(&mut self, name: &str, work: impl FnOnce() -> T) -> T {
        let (start, result) = (Instant::now(), work());
        self.add(name, start.elapsed().as_secs_f64() * 1e3);
        result
    }

    fn percentile(&self, name: &str, rank: usize) -> Option<f64> {
        let mut figures = self.0.get(name)?.clone();
        figures.sort_by(f64::total_cmp);
        Some(figures[(figures.len() * rank).div_ceil(100) - 1])
    }

    /// With the factor by which each median exceeds that of a smaller input, if there is one.
    pub fn print(&self, title: &str, smaller: Option<&Samples>) {
        println!("\n{title:<50}{:>9}{:>9}{:>8}", "p50", "p95", if smaller.is_some() { "growth" } else { "" });
        for name in self.0.keys() {
            let [median, tail] = [50, 95].map(|rank| self.percentile(name, rank).unwrap());
            let before = smaller.and_then(|smaller| smaller.percentile(name, 50));
            let growth = before.map_or(String::new(), |before| format!("{:.1}x", median / before));
            println!("  {name:<48}{median:>9.2}{tail:>9.2}{growth:>8}");
        }
    }
}

pub fn measure_each(measure: impl Fn(&inputs::Input) -> Samples) {
    let mut last = None;
    for input in inputs::chosen() {
        let samples = measure(&input);
        let title = format!("{}, {} kB", input.name, input.text.len() / 1000);
        samples.print(&title, last.as_ref().filter(|_| input.is_tenfold));
        last = Some(samples);
    }
}
