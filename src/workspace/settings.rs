//! Settings, from `tvmscript.toml`, `[tool.tvmscript]` in `pyproject.toml`, or the editor.

use std::path::Path;

use serde::Deserialize;

use crate::dialect::Version;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Settings {
    /// Fixes the dialect, which is otherwise told from each file's text.
    #[serde(default, deserialize_with = "version")]
    pub tvm_version: Option<Version>,
    /// The release that the project pins or has installed, which settles what a file's text leaves open.
    #[serde(skip)]
    pub project_version: Option<Version>,
}

fn version<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Version>, D::Error> {
    Option::<String>::deserialize(deserializer)?.map(|text| text.parse().map_err(serde::de::Error::custom)).transpose()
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

    pub fn for_release(&self, version: Version) -> Settings {
        Settings { tvm_version: Some(version), ..self.clone() }
    }

    /// These settings, with whatever `stronger` sets taken from it.
    pub fn overridden_by(self, stronger: &Settings) -> Settings {
        Settings { tvm_version: stronger.tvm_version.or(self.tvm_version), ..self }
    }
}
