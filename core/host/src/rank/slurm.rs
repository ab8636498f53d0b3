//! What Slurm's variables say of a step.

use super::launch::{Launch, bad, number, text};
use crate::error::excerpt;
use crate::{ErrorKind, Result};

pub(super) const TASKS_PER_NODE: &str = "SLURM_STEP_TASKS_PER_NODE";

/// The batch script, `salloc`'s shell and the like have step numbers from here up.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// Whether this process is a task of `srun`. A batch script has a task's number too, without being one.
pub(super) fn is_step() -> bool {
    let step = text("SLURM_STEP_ID").or_else(|| text("SLURM_STEPID"));
    let is_numbered =
        step.map(|step| step.parse().is_ok_and(|step: u32| step < FIRST_SPECIAL_STEP));
    let has_size =
        || ["SLURM_STEP_NUM_TASKS", TASKS_PER_NODE].into_iter().any(|name| text(name).is_some());
    text("SLURM_PROCID").is_some() && is_numbered.unwrap_or_else(has_size)
}

/// This node's entry in a list such as `2(x3),1`.
pub(super) fn local_size() -> Result<Option<u32>> {
    let Some(list) = text(TASKS_PER_NODE) else { return Ok(None) };
    let entry = |item: &str| {
        let (tasks, nodes) =
            item.strip_suffix(')').map_or(Some((item, "1")), |item| item.split_once("(x"))?;
        Some((tasks.parse::<u32>().ok()?, nodes.parse::<u32>().ok()?))
    };
    let malformed =
        || bad(format!("{TASKS_PER_NODE} must be like `2(x3),1`, not `{}`", excerpt(&list)));
    let entries = list.split(',').map(entry).collect::<Option<Vec<_>>>().ok_or_else(malformed)?;
    let Some(node) = number("SLURM_NODEID")? else {
        return Ok((entries.len() == 1).then(|| entries[0].0));
    };
    let mut nodes = 0;
    let ours = entries.into_iter().find(|entry| {
        nodes += u64::from(entry.1);
        u64::from(node) < nodes
    });
    ours.map(|entry| Some(entry.0))
        .ok_or_else(|| bad(format!("SLURM_NODEID ({node}) contradicts {TASKS_PER_NODE} ({list})")))
}

/// Whether the `visible` devices are this task's alone. It is an error if they are a part of the
/// node's that other tasks may see too.
pub(super) fn has_bound_devices(launch: &Launch, visible: u32, is_masked: bool) -> Result<bool> {
    let binding =
        text("SLURM_GPU_BIND").or_else(|| text("SLURM_TRES_BIND").filter(|it| it.contains("gpu")));
    let per_task = text("SLURM_GPUS_PER_TASK").or_else(|| {
        text("SLURM_TRES_PER_TASK")?
            .split([',', ';'])
            .find(|item| item.contains("gpu"))
            .map(String::from)
    });
    let per_task =
        per_task.and_then(|request| request.rsplit([':', '=']).next()?.parse::<u32>().ok());
    if per_task == Some(visible) && binding.is_none_or(|binding| binding.contains("per_task")) {
        return Ok(true);
    }
    let (on_node, tasks) = (number("SLURM_GPUS_ON_NODE")?, launch.neighbours());
    if visible == 1 {
        return Ok(is_masked && on_node.is_none_or(|devices| devices >= tasks));
    }
    if tasks > 1 && on_node.map_or(is_masked && visible < tasks, |devices| visible < devices) {
        return Err(ErrorKind::Unavailable.because(format!(
            "the binding is ambiguous: this task is one of {tasks} and sees {visible} devices, which \
             others may see too; use --gpus-per-task=1, or --gpu-bind=none"
        )));
    }
    Ok(false)
}

/// If Slurm gave the tasks CPU masks, whether the task `other` has the same one as this task.
pub(super) fn cpu_sharing(launch: &Launch) -> Option<impl Fn(u32) -> bool + use<>> {
    let masks: Vec<_> = text("SLURM_CPU_BIND_LIST")?.split(',').map(String::from).collect();
    let ours = launch.local_rank as usize % masks.len();
    Some(move |other: u32| masks[other as usize % masks.len()] == masks[ours])
}
