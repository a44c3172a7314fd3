//! The values with which a factory's definition is shown, and the others that are in sight.

use smol_str::SmolStr;

use crate::text::TextRange;
use crate::workspace::Analysis;

pub struct Lens {
    pub range: TextRange,
    pub title: String,
}

/// The labels of a definition's instances, the one in use first.
pub fn labels(analysis: &Analysis, site: usize) -> Vec<SmolStr> {
    let mut labels: Vec<SmolStr> = Vec::new();
    for instance in analysis.outline.instances(site).filter_map(|site| site.instance.as_ref()) {
        if !labels.contains(&instance.label) {
            labels.push(instance.label.clone());
        }
    }
    labels
}

/// One for each definition that is read with the values of a call.
pub fn lenses(analysis: &Analysis) -> Vec<Lens> {
    let lens = |index: usize| {
        let site = &analysis.outline.sites[index];
        let label = site.instance.as_ref().filter(|_| analysis.is_assumed(index))?.short_label();
        let title = match labels(analysis, index).len() {
            1 => format!("as in {label}"),
            count => format!("as in {label}, one of {count}"),
        };
        Some(Lens { range: TextRange::empty(site.range.start()), title })
    };
    (0..analysis.outline.sites.len()).filter_map(lens).collect()
}
