//! When each tensor comes to life and is freed. That doesn't depend on sizes, so it is worked out once.

/// For each op, the tensors that it is the first to name, and those that are freed after it.
#[derive(Debug)]
pub(crate) struct Schedule {
    births: ByOp,
    deaths: ByOp,
}

impl Schedule {
    pub(crate) fn ops(&self) -> impl Iterator<Item = (&[u32], &[u32])> {
        self.births.groups().zip(self.deaths.groups())
    }
}

#[derive(Clone, Copy, Default)]
struct Life {
    first: Option<u32>,
    last_needed: Option<u32>,
    released: Option<u32>,
}

/// Takes each op's tensors in turn.
#[derive(Default)]
pub(crate) struct Scheduler {
    lives: Vec<Life>,
    /// The tensors in the order that they were first named.
    order: Vec<u32>,
    op: u32,
}

impl Scheduler {
    /// The current op names `tensor`, but needs only its shape.
    pub(crate) fn mention(&mut self, tensor: u32) {
        self.life(tensor);
    }

    /// The current op reads or writes `tensor`.
    pub(crate) fn need(&mut self, tensor: u32) {
        self.life(tensor).last_needed = Some(self.op);
    }

    /// The current op frees `tensor`. It is false if an earlier op has.
    pub(crate) fn release(&mut self, tensor: u32) -> bool {
        let op = self.op;
        self.life(tensor).released.replace(op).is_none_or(|earlier| earlier == op)
    }

    pub(crate) fn next_op(&mut self) {
        self.op += 1;
    }

    pub(crate) fn finish(mut self, tensors: &[super::Tensor]) -> Schedule {
        self.lives.resize(tensors.len(), Life::default());
        let is_persistent = |tensor: u32| tensors[tensor as usize].is_persistent;
        let life = |tensor: u32| self.lives[tensor as usize];
        // A persistent tensor that no op names is there all along.
        let idle = (0..tensors.len() as u32)
            .filter(|&tensor| is_persistent(tensor) && life(tensor).first.is_none());
        let births = idle
            .chain(self.order.iter().copied())
            .map(|tensor| (life(tensor).first.unwrap_or(0), tensor));
        let deaths =
            self.order.iter().filter(|&&tensor| !is_persistent(tensor)).filter_map(|&tensor| {
                let Life { first, last_needed, released } = life(tensor);
                Some((released.or(last_needed).or(first)?, tensor))
            });
        Schedule { births: ByOp::sort(self.op, births), deaths: ByOp::sort(self.op, deaths) }
    }

    fn life(&mut self, tensor: u32) -> &mut Life {
        self.lives.resize(self.lives.len().max(tensor as usize + 1), Life::default());
        let life = &mut self.lives[tensor as usize];
        if life.first.is_none() {
            life.first = Some(self.op);
            self.order.push(tensor);
        }
        life
    }
}

/// Tensors grouped by op, in one allocation.
#[derive(Debug)]
struct ByOp {
    tensors: Vec<u32>,
    starts: Vec<u32>,
}

impl ByOp {
    /// A counting sort of (op, tensor), which keeps the order within an op.
    fn sort(ops: u32, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Self {
        let mut starts = vec![0; ops as usize + 1];
        pairs.clone().for_each(|(op, _)| starts[op as usize + 1] += 1);
        (0..ops as usize).for_each(|op| starts[op + 1] += starts[op]);
        let (mut tensors, mut next) = (vec![0; starts[ops as usize] as usize], starts.clone());
        for (op, tensor) in pairs {
            tensors[next[op as usize] as usize] = tensor;
            next[op as usize] += 1;
        }
        Self { tensors, starts }
    }

    fn groups(&self) -> impl Iterator<Item = &[u32]> {
        self.starts.windows(2).map(|range| &self.tensors[range[0] as usize..range[1] as usize])
    }
}
