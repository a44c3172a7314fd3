//! Settings, from `tvmscript.toml`, `[tool.tvmscript]` in `pyproject.toml`, or the editor.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use smol_str::SmolStr;

use crate::diagnostic::{Rule, Severity};
use crate::dialect::Version;
use crate::frontend::{Choices, Resolver};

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
    /// Whether inlay hints show how kernels use memory.
    #[serde(default)]
    pub memory_hints: Option<bool>,
    /// The release that the project pins or has installed, which settles what a file's text leaves open.
    #[serde(skip)]
    pub project_version: Option<Version>,
    /// More folders to look for imports in. In a file they count from its folder, and cannot leave that.
    #[serde(default)]
    pub python_path: Vec<PathBuf>,
    /// The Python whose environment holds the installed packages. Only the editor can set it.
    #[serde(default)]
    pub interpreter: Option<PathBuf>,
    /// Of the file that they were read from.
    #[serde(skip)]
    pub folder: PathBuf,
    /// Absent for text that is in no folder, which can import nothing.
    #[serde(skip)]
    pub home: Option<Home>,
    #[serde(skip)]
    pub choices: Choices,
}

/// Where a file is, and what finds its imports.
#[derive(Clone)]
pub struct Home {
    pub path: PathBuf,
    /// The folder around its outermost package.
    pub root: PathBuf,
    pub package: SmolStr,
    /// What decides where the resolver looks.
    pub search: Vec<PathBuf>,
    pub resolver: Arc<dyn Resolver>,
}

impl PartialEq for Home {
    fn eq(&self, other: &Home) -> bool {
        self.path == other.path && self.search == other.search
    }
}

impl std::fmt::Debug for Home {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.path.fmt(out)
    }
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
                return toml::from_str::<Settings>(&text).map_err(|error| invalid(&own, error))?.read_from(&own);
            }
            // A project file that does not mention us is not ours to complain about.
            if let Some(text) = read(&shared).filter(|text| text.contains("tvmscript"))
                && let Some(settings) = toml::from_str::<Pyproject>(&text)
                    .map_err(|error| invalid(&shared, error))?
                    .tool
                    .and_then(|tools| tools.tvmscript)
            {
                return settings.read_from(&shared);
            }
        }
        Ok(Settings::default())
    }

    fn read_from(self, file: &Path) -> Result<Settings, String> {
        if self.interpreter.is_some() {
            return Err(format!(
                "{}: a project cannot name a program, so only the editor can set `interpreter`",
                file.display()
            ));
        }
        let folder = file.parent().unwrap_or(file);
        Ok(Settings {
            python_path: self.python_path.iter().map(|entry| folder.join(entry)).collect(),
            folder: folder.into(),
            ..self
        })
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
        self.python_path.splice(..0, stronger.python_path.iter().cloned());
        Settings {
            tvm_version: stronger.tvm_version.or(self.tvm_version),
            memory_hints: stronger.memory_hints.or(self.memory_hints),
            interpreter: stronger.interpreter.clone(),
            ..self
        }
    }
}
