//! An ordered map for the free blocks. There are usually few, and then one sorted vector is faster
//! than a tree. Past that it is cut into runs, so that no change moves many.

const MAX_RUN: usize = 32;

/// Numbers by their keys, which are distinct.
#[derive(Debug)]
pub(crate) struct Shelf {
    /// In order. There is always one, and only a sole run may be empty.
    runs: Vec<Vec<(u128, u32)>>,
}

impl Default for Shelf {
    fn default() -> Self {
        Self { runs: vec![Vec::new()] }
    }
}

impl Shelf {
    #[inline]
    pub(crate) fn insert(&mut self, key: u128, number: u32) {
        let (run, place) = self.find(key);
        self.runs[run].insert(place, (key, number));
        if self.runs[run].len() > MAX_RUN {
            let upper = self.runs[run].split_off(MAX_RUN / 2);
            self.runs.insert(run + 1, upper);
        }
    }

    /// Removes the first number whose key is not below `least`.
    #[inline]
    pub(crate) fn take_from(&mut self, least: u128) -> Option<u32> {
        let (run, place) = self.find(least);
        let number = (place < self.runs[run].len()).then(|| self.runs[run].remove(place).1);
        if self.runs[run].is_empty() && self.runs.len() > 1 {
            self.runs.remove(run);
        }
        number
    }

    pub(crate) fn numbers(&self) -> impl Iterator<Item = u32> {
        self.runs.iter().flatten().map(|entry| entry.1)
    }

    /// The run, and the place in it, where `key` belongs.
    #[inline]
    fn find(&self, key: u128) -> (usize, usize) {
        let earlier = &self.runs[..self.runs.len() - 1];
        let run = earlier.partition_point(|run| run[run.len() - 1].0 < key);
        (run, self.runs[run].iter().take_while(|entry| entry.0 < key).count())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_tree_as_it_grows_to_many_runs_and_empties() {
        let (mut shelf, mut tree) = (Shelf::default(), BTreeSet::new());
        let scattered = |step: u32| step * 7919 % 3001;
        for step in 0..3000 {
            shelf.insert(scattered(step).into(), scattered(step));
            tree.insert(scattered(step));
        }
        assert!(shelf.runs.len() > 20 && shelf.numbers().eq(tree.iter().copied()));
        for least in (0..9000).map(scattered).chain([0; 3000]) {
            let first = tree.range(least..).next().copied();
            assert_eq!(shelf.take_from(least.into()), first.and_then(|first| tree.take(&first)));
        }
        assert_eq!((shelf.runs.len(), shelf.numbers().count()), (1, 0));
    }
}
