//! Which launcher started this process, and as which rank.

use accelport_text::excerpt;

use super::slurm;
use crate::config::variable;
use crate::{ErrorKind, Result};

crate::outcome::words! {
    /// What started this process.
    pub enum Launcher {
        /// torchrun, or anything that sets its variables, such as Ray Train.
        Torchrun = "torchrun",
        /// Open MPI.
        OpenMpi = "openmpi",
        /// MPICH, or an MPI that is derived from it.
        Mpich = "mpich",
        /// A Slurm step.
        Slurm = "slurm",
        /// Nothing: this process is rank 0 of 1.
        None = "none",
    }
}

/// Innermost first, each with its variables for the rank, world size, local rank and local size.
const LAUNCHERS: [(Launcher, [&str; 4]); 4] = [
    (Launcher::Torchrun, ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"]),
    (
        Launcher::OpenMpi,
        [
            "OMPI_COMM_WORLD_RANK",
            "OMPI_COMM_WORLD_SIZE",
            "OMPI_COMM_WORLD_LOCAL_RANK",
            "OMPI_COMM_WORLD_LOCAL_SIZE",
        ],
    ),
    (Launcher::Mpich, ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"]),
    (
        Launcher::Slurm,
        ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", slurm::TASKS_PER_NODE],
    ),
];

/// A bound on ranks per node, so that a wild variable can't make a long loop.
pub(super) const MAX_LOCAL_RANKS: u32 = crate::spec::MAX_SLOTS;

#[derive(Clone, Copy, Debug)]
pub(super) struct Launch {
    pub(super) launcher: Launcher,
    pub(super) rank: u32,
    pub(super) world_size: u32,
    pub(super) local_rank: u32,
    pub(super) local_size: Option<u32>,
}

pub(super) fn text(name: &str) -> Option<String> {
    variable(name).map(|value| value.to_string_lossy().trim().into())
}

pub(super) fn number(name: &str) -> Result<Option<u32>> {
    let parse = |value: String| {
        value
            .parse()
            .map_err(|_| bad(format!("{name} must be a whole number, not `{}`", excerpt(&value))))
    };
    text(name).map(parse).transpose()
}

pub(super) fn bad(problem: String) -> crate::Error {
    ErrorKind::Config.because(problem)
}

impl Launch {
    /// Rank `rank` of `size` on one node.
    pub(super) fn local(rank: u32, size: u32) -> Self {
        Self {
            launcher: Launcher::None,
            rank,
            world_size: size,
            local_rank: rank,
            local_size: Some(size),
        }
    }

    pub(super) fn detect(forced: Option<Launcher>) -> Result<Self> {
        let is_present = |launcher, name| match forced {
            Some(forced) => launcher == forced,
            None if launcher == Launcher::Slurm => slurm::is_step(),
            None => text(name).is_some(),
        };
        // The local rank is the sign, since scripts and other launchers set the global one too.
        // With only a global rank there is no telling which device to take, so that is an error.
        for sign in [2, 0] {
            for (launcher, names) in LAUNCHERS {
                if is_present(launcher, names[sign]) {
                    return Self::read(launcher, names);
                }
            }
        }
        Ok(Self::local(0, 1))
    }

    fn read(launcher: Launcher, mut names: [&str; 4]) -> Result<Self> {
        if launcher == Launcher::Slurm && text(names[1]).is_none() {
            names[1] = "SLURM_NTASKS";
        }
        let required = |name| {
            number(name)?
                .ok_or_else(|| bad(format!("{name} is not set, but a rank of {launcher} needs it")))
        };
        let (rank, world_size) = (required(names[0])?, required(names[1])?);
        let local_rank =
            if world_size == 1 { number(names[2])?.unwrap_or(0) } else { required(names[2])? };
        let local_size =
            if launcher == Launcher::Slurm { slurm::local_size()? } else { number(names[3])? };
        let values = [Some(rank), Some(world_size), Some(local_rank), local_size];
        for (small, large, may_equal) in [(0, 1, false), (2, 1, false), (2, 3, false), (3, 1, true)]
        {
            if let Some((a, b)) =
                values[small].zip(values[large]).filter(|(a, b)| a > b || (a == b && !may_equal))
            {
                return Err(bad(format!(
                    "{} ({a}) contradicts {} ({b})",
                    names[small], names[large]
                )));
            }
        }
        if let Some(place) = [2, 3].into_iter().find(|&place| values[place] > Some(MAX_LOCAL_RANKS))
        {
            return Err(bad(format!(
                "{} is over the limit of 65,536 ranks on a node",
                names[place]
            )));
        }
        Ok(Self { launcher, rank, world_size, local_rank, local_size })
    }

    /// How many ranks this node is known to have.
    pub(super) fn neighbours(&self) -> u32 {
        self.local_size.unwrap_or(self.local_rank + 1)
    }
}
