//! Settings, from `tvmscript.toml`, `[tool.tvmscript]` in `pyproject.toml`, or the editor.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use crate::diagnostic::{Rule, Severity};
use crate::dialect::Version;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Settings {
    /// Fixes the dialect, which is otherwise told from each file's text.
    #[serde(default, deserialize_with = "version")]
    pub tvm_version: Option<Version>,
    /// The level of a rule, by its code, where that is not its usual one. `None` turns it off.
    #[serde(default, deserialize_with = "levels")]
    pub rules: BTreeMap<Rule, Option<Severity>>,
    /// Named lists of passes, each written as a call.
    #[serde(default)]
    pub pipelines: BTreeMap<String, Vec<String>>,
    /// The release that the project pins or has installed, which settles what a file's text leaves open.
    #[serde(skip)]
    pub project_version: Option<Version>,
}

fn version<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Version>, D::Error> {
    Option::<String>::deserialize(deserializer)?.map(|text| text.parse().map_err(serde::de::Error::custom)).transpose()
}

fn levels<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<Rule, Option<Severity>>, D::Error> {
    let entry = |(code, level): (String, String)| {
        let rule =
            Rule::from_code(&code).ok_or_else(|| format!("there is no rule `{code}`; see `tvmscript list rules`"))?;
        match [Severity::Error, Severity::Warning, Severity::Hint].into_iter().find(|known| known.name() == level) {
            None if level != "off" => {
                Err(format!("the level of `{code}` is \"error\", \"warning\", \"hint\" or \"off\""))
            }
            severity => Ok((rule, severity)),
        }
    };
    BTreeMap::deserialize(deserializer)?
        .into_iter()
        .map(entry)
        .collect::<Result<_, String>>()
        .map_err(serde::de::Error::custom)
}

#[derive(Deserialize)]
struct Pyproject {
    tool: Option<Tools>,
}

#[derive(Deserialize)]
struct Tools {
    tvmscript: Option<Settings>,
}

impl Settings {
    /// The settings of the nearest file in `folder` or above it. `read` gives a file's text, if it exists.
    pub fn nearest(folder: &Path, read: impl Fn(&Path) -> Option<String>) -> Result<Settings, String> {
        let written = Settings::written(folder, &read)?;
        Ok(Settings { project_version: super::project::tvm_version(folder, &read), ..written })
    }

    fn written(folder: &Path, read: &impl Fn(&Path) -> Option<String>) -> Result<Settings, String> {
        for folder in folder.ancestors() {
            let (own, shared) = (folder.join("tvmscript.toml"), folder.join("pyproject.toml"));
            let invalid = |path: &Path, error: toml::de::Error| format!("{}: {}", path.display(), error.message());
            if let Some(text) = read(&own) {
                return toml::from_str(&text).map_err(|error| invalid(&own, error));
            }
            // A project file that does not mention us is not ours to complain about.
            if let Some(text) = read(&shared).filter(|text| text.contains("tvmscript"))
                && let Some(settings) = toml::from_str::<Pyproject>(&text)
                    .map_err(|error| invalid(&shared, error))?
                    .tool
                    .and_then(|tools| tools.tvmscript)
            {
                return Ok(settings);
            }
        }
        Ok(Settings::default())
    }

    /// Nothing if the rule is off.
    pub fn severity(&self, rule: Rule) -> Option<Severity> {
        self.rules.get(&rule).copied().unwrap_or(Some(rule.severity()))
    }

    /// The pipelines that are built in, and those of the settings, which may replace them.
    pub fn all_pipelines(&self) -> BTreeMap<String, Vec<String>> {
        let built_in =
            |(name, passes): &(&str, &[&str])| (name.to_string(), passes.iter().map(ToString::to_string).collect());
        crate::passes::PIPELINES.iter().map(built_in).chain(self.pipelines.clone()).collect()
    }

    pub fn for_release(&self, version: Version) -> Settings {
        Settings { tvm_version: Some(version), ..self.clone() }
    }

    /// These settings, with whatever `stronger` sets taken from it.
    pub fn overridden_by(mut self, stronger: &Settings) -> Settings {
        self.rules.extend(&stronger.rules);
        self.pipelines.extend(stronger.pipelines.clone());
        Settings { tvm_version: stronger.tvm_version.or(self.tvm_version), ..self }
    }
}
