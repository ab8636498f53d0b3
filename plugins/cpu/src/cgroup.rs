//! The control groups above this process.

use std::path::{Component, Path, PathBuf};

use crate::tree::{Tree, numbers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    V1,
    V2,
}

/// One controller's folders, from the process's own group up to the highest that is mounted.
#[derive(Debug)]
pub(crate) struct Hierarchy {
    pub(crate) version: Version,
    pub(crate) folders: Vec<PathBuf>,
}

#[derive(Debug)]
pub(crate) struct Cgroups {
    cpu: Option<Hierarchy>,
    pub(crate) memory: Option<Hierarchy>,
}

impl Cgroups {
    pub(crate) fn find(tree: &Tree) -> Self {
        let groups = tree.read("/proc/self/cgroup").unwrap_or_default();
        let mounts = tree.read("/proc/self/mountinfo").unwrap_or_default();
        let mounts = mounts.lines().filter(|line| line.contains(" - cgroup"));
        let mounts: Vec<_> = mounts.filter_map(|line| line.split_once(" - ")).collect();
        // On a hybrid system, a controller that v1 holds is absent from v2.
        let find = |controller| {
            Hierarchy::find(&groups, &mounts, Some(controller))
                .or_else(|| Hierarchy::find(&groups, &mounts, None))
        };
        Self { cpu: find("cpu"), memory: find("memory") }
    }

    /// The tightest quota, in CPUs.
    pub(crate) fn cpu_quota(&self, tree: &Tree) -> Option<f64> {
        let cpu = self.cpu.as_ref()?;
        let quota_of = |folder: &PathBuf| {
            let read = |name| tree.line(folder.join(name));
            let positive = |text: &str| text.trim().parse::<u64>().ok().filter(|&n| n > 0);
            let (quota, period) = match cpu.version {
                Version::V1 => {
                    (positive(&read("cpu.cfs_quota_us")?)?, positive(&read("cpu.cfs_period_us")?)?)
                }
                Version::V2 => {
                    let both = read("cpu.max")?;
                    let (quota, period) = both.split_once(' ')?;
                    (positive(quota)?, positive(period)?)
                }
            };
            Some(quota as f64 / period as f64)
        };
        cpu.folders.iter().filter_map(quota_of).min_by(f64::total_cmp)
    }

    /// How many processes the kernel has killed for memory in this process's own group.
    pub(crate) fn oom_kills(&self, tree: &Tree) -> Option<u64> {
        let memory = self.memory.as_ref()?;
        let file = match memory.version {
            Version::V1 => "memory.oom_control",
            Version::V2 => "memory.events",
        };
        memory
            .folders
            .iter()
            .find_map(|folder| numbers(&tree.read(folder.join(file))?, ["oom_kill"])[0])
    }
}

impl Hierarchy {
    /// The v1 hierarchy that has `controller`, or for `None` the v2 hierarchy.
    fn find(groups: &str, mounts: &[(&str, &str)], controller: Option<&str>) -> Option<Self> {
        let names = |list: &str| list.split(',').any(|name| name == controller.unwrap_or(""));
        let group = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            names(controllers).then_some(Path::new(path))
        })?;
        let candidates = mounts.iter().filter_map(|(mount, filesystem)| {
            let mut filesystem = filesystem.split(' ');
            let ours = match (filesystem.next()?, controller) {
                ("cgroup", Some(_)) => names(filesystem.nth(1)?),
                (kind, controller) => kind == "cgroup2" && controller.is_none(),
            };
            let mut mount = ours.then(|| mount.split(' ').skip(3).map(unescape))?;
            let (root, point) = (mount.next()?, PathBuf::from(mount.next()?));
            // A container may be shown only its own group, under a name that it can't see.
            let below = group.strip_prefix(root).ok();
            let below = below.filter(|path| !path.components().any(|c| c == Component::ParentDir));
            let folders = below.unwrap_or(Path::new("")).ancestors().map(|path| point.join(path));
            Some(folders.collect::<Vec<_>>())
        });
        let version = if controller.is_some() { Version::V1 } else { Version::V2 };
        Some(Self { version, folders: candidates.max_by_key(Vec::len)? })
    }
}

/// `mountinfo` writes these four characters in octal.
fn unescape(path: &str) -> String {
    if !path.contains('\\') {
        return path.into();
    }
    path.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}
