//! Every difference between TVM versions, as independent switches.

use std::str::FromStr;

/// A TVM release `0.minor`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub minor: u32,
}

impl Version {
    /// A development version gives none, since it lies anywhere between two releases.
    pub fn of_release(text: &str) -> Option<Version> {
        text.parse().ok().filter(|_| !text.contains("dev"))
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "0.{}", self.minor)
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Version, String> {
        let minor = text.strip_prefix("0.").and_then(|rest| rest.split('.').next()?.parse().ok());
        minor.map(|minor| Version { minor }).ok_or_else(|| format!("`{text}` is not a TVM version such as \"0.27\""))
    }
}

bitflags::bitflags! {
    /// Spellings seen in a file that tell which TVM it is written for.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Evidence: u16 {
        /// The `tir` import.
        const TIR = 1;
        const TIRX = 1 << 1;
        /// A member that 0.24 removed, such as `T.block`.
        const CLASSIC = 1 << 2;
        const SBLOCK = 1 << 3;
        const SBLOCK_ALLOC = 1 << 4;
        /// `s_tir=True`, `T.let` and the like, from 0.25 on.
        const FLAG = 1 << 5;
        /// `out_sinfo=` and the like, up to 0.25.
        const SINFO = 1 << 6;
        /// `out_ty=` and the like, from 0.26 on.
        const TY = 1 << 7;
        /// An attribute key such as `"tir.noalias"`, which later versions accept but ignore.
        const TIR_KEY = 1 << 8;
        /// A member that was gone by 0.14, such as `T.store`.
        const ANCIENT = 1 << 9;
        /// `@T.prim_func(private=True)`, from 0.14 on.
        const PRIVATE = 1 << 10;
    }
}

/// Members of `T` that 0.24 no longer has, with what took their place.
const REMOVED: [(&str, &str); 7] = [
    ("LetStmt", "`v: T.let = value`"),
    ("allocate", "`T.alloc_buffer`"),
    ("allocate_const", "a parameter"),
    ("load", "`A[i]`"),
    ("preflattened_buffer", "`T.decl_buffer`"),
    ("realize", "`T.alloc_buffer`"),
    ("store", "`A[i] = value`"),
];

impl Evidence {
    /// What the use of a member of `T` shows.
    pub fn of_tir_member(name: &str) -> Evidence {
        match name {
            "block" | "block_attr" => Evidence::CLASSIC,
            "ret" => Evidence::SINFO,
            "load" | "store" | "preflattened_buffer" => Evidence::CLASSIC | Evidence::ANCIENT,
            _ if REMOVED.iter().any(|(removed, _)| *removed == name) => Evidence::CLASSIC,
            "sblock" | "sblock_attr" => Evidence::SBLOCK,
            "sblock_alloc_buffer" => Evidence::SBLOCK | Evidence::SBLOCK_ALLOC,
            "inline" | "device_entry" | "jit" => Evidence::FLAG,
            _ => Evidence::empty(),
        }
    }

    /// What the use of a keyword of a Relax call shows.
    pub fn of_relax_keyword(name: &str) -> Evidence {
        match name {
            "out_sinfo" | "sinfo_args" | "tir_vars" => Evidence::SINFO,
            "out_ty" | "ty_args" => Evidence::TY,
            _ => Evidence::empty(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    /// The namespace is `tirx`, not `tir`.
    pub tirx: bool,
    /// `T.sblock`, not `T.block`.
    pub sblock: bool,
    /// `T.alloc_buffer` is a statement, and a block's buffer is `T.sblock_alloc_buffer`.
    pub alloc_statement: bool,
    /// Blocks need `s_tir=True`, and `x = e` makes a mutable scalar.
    pub flagged: bool,
    /// `out_ty`, `ty_args`, `R.Any` and `None`, not `out_sinfo`, `sinfo_args`, `R.Object` and `"void"`.
    pub ty: bool,
    /// Parsing a kernel checks that it is well formed. Classic text cannot be dated, so only a version says so.
    pub verifies: bool,
    /// The functions of a module need `s_tir=True` too, and bit operations print as operators.
    pub strict: bool,
    pub tables: Tables,
}

/// Whether the tables of `T.cuda` and `T.ptx` describe a file's TVM. They change from one release to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tables {
    Certain,
    /// Nothing gives the version, and the spellings are current.
    Presumed,
    Absent,
}

impl Default for Dialect {
    fn default() -> Dialect {
        Dialect::of(Version { minor: 27 })
    }
}

impl Dialect {
    pub fn of(version: Version) -> Dialect {
        let since = |minor| version.minor >= minor;
        Dialect {
            tirx: since(24),
            sblock: since(24),
            alloc_statement: since(24),
            flagged: since(25),
            ty: since(26),
            verifies: since(16),
            strict: since(27),
            tables: if version.minor == 27 { Tables::Certain } else { Tables::Absent },
        }
    }

    /// What a file's spellings say, with whatever they leave open settled by the release that the file states or
    /// else its project uses. The project also overrules 0.24 and 0.25, which a forgotten `s_tir=True` looks like.
    pub fn detect(seen: Evidence, stated: Option<Version>, project: Option<Version>) -> Dialect {
        let mut releases = stated.into_iter().chain(project).map(Dialect::of);
        let overruling = project.filter(|_| Dialect::short_lived(seen).is_some()).map(Dialect::of);
        overruling.or_else(|| releases.find(|dialect| dialect.admits(seen))).unwrap_or_else(|| Dialect::spelt(seen))
    }

    /// The release, and the reason, if the spellings are those of 0.24 or 0.25.
    pub fn short_lived(seen: Evidence) -> Option<(&'static str, &'static str)> {
        match Dialect::spelt(seen) {
            Dialect { tirx: true, sblock: true, flagged: false, .. } => {
                Some(("0.24", "it has blocks but no `s_tir=True`"))
            }
            Dialect { ty: false, .. } if seen.contains(Evidence::FLAG) => {
                Some(("0.25", "it has spellings that 0.26 removed"))
            }
            _ => None,
        }
    }

    /// Whether a kernel's name makes it public. Absent if nothing dates the file.
    pub fn has_symbols(self, seen: Evidence, fixed: Option<Version>, project: Option<Version>) -> Option<bool> {
        let of = |version: Version| version.minor >= 14;
        let is_later = self.tirx || self.sblock || seen.intersects(Evidence::PRIVATE | Evidence::SINFO);
        let spelt = (is_later || seen.contains(Evidence::ANCIENT)).then_some(is_later);
        fixed.map(of).or(spelt).or(project.map(of))
    }

    /// The latest release that has these spellings.
    pub fn release(self) -> Version {
        let switches = [self.strict, self.ty, self.flagged, self.tirx];
        Version { minor: 27 - switches.iter().take_while(|is_on| !**is_on).count() as u32 }
    }

    fn admits(self, seen: Evidence) -> bool {
        let lacks = |switch: bool, spellings: Evidence| if switch { Evidence::empty() } else { spellings };
        !seen.intersects(
            lacks(!self.tirx, Evidence::TIR | Evidence::CLASSIC)
                | lacks(self.tirx, Evidence::TIRX | Evidence::SBLOCK)
                | lacks(self.flagged, Evidence::FLAG)
                | lacks(self.ty, Evidence::TY)
                | lacks(!self.ty, Evidence::SINFO),
        )
    }

    /// The newest spelling in a file wins, and a file that shows nothing is current.
    fn spelt(mut seen: Evidence) -> Dialect {
        if seen.contains(Evidence::TIR_KEY) && !seen.intersects(Evidence::TIRX | Evidence::SBLOCK) {
            seen |= Evidence::CLASSIC;
        }
        let saw = |any: Evidence| seen.intersects(any);
        let is_recent = saw(Evidence::FLAG) || saw(Evidence::TY) && !saw(Evidence::TIR);
        let tirx = saw(Evidence::TIRX)
            || !saw(Evidence::TIR) && (is_recent || saw(Evidence::SBLOCK) || !saw(Evidence::CLASSIC));
        let sblock = saw(Evidence::SBLOCK) || tirx && (is_recent || !saw(Evidence::CLASSIC));
        let flagged = is_recent || tirx && !saw(Evidence::SBLOCK | Evidence::CLASSIC);
        let ty = saw(Evidence::TY) || flagged && !saw(Evidence::SINFO);
        Dialect {
            tirx,
            sblock,
            alloc_statement: saw(Evidence::SBLOCK_ALLOC) || tirx && sblock,
            flagged,
            ty,
            verifies: tirx || sblock,
            strict: flagged && ty,
            tables: if flagged && ty { Tables::Presumed } else { Tables::Absent },
        }
    }

    /// This dialect's spelling of a member of `T` that was renamed, given either spelling.
    pub fn tir_member(self, name: &str) -> &str {
        match (name, self.sblock) {
            ("block", true) => "sblock",
            ("block_attr", true) => "sblock_attr",
            ("sblock", false) => "block",
            ("sblock_attr", false) => "block_attr",
            ("sblock_alloc_buffer", _) if !self.alloc_statement => "alloc_buffer",
            _ => name,
        }
    }

    /// What to write for a member of `T` that this dialect has dropped.
    pub fn successor(self, name: &str) -> Option<&'static str> {
        match name {
            "ret" if self.flagged && self.ty => Some("`return`"),
            _ => REMOVED
                .iter()
                .find(|(removed, _)| self.alloc_statement && *removed == name)
                .map(|(_, successor)| *successor),
        }
    }

    /// This dialect's spelling of a Relax keyword or member, given the current one.
    pub fn relax_word(self, name: &str) -> &str {
        match name {
            _ if self.ty => name,
            "out_ty" => "out_sinfo",
            "ty_args" => "sinfo_args",
            "Any" => "Object",
            _ => name,
        }
    }

    /// The current spelling of a Relax keyword.
    pub fn current_keyword(name: &str) -> &str {
        match name {
            "out_sinfo" => "out_ty",
            "sinfo_args" => "ty_args",
            _ => name,
        }
    }

    pub fn tir_namespace(self) -> &'static str {
        if self.tirx { "tirx" } else { "tir" }
    }
}
