//! Text in the order that people expect: case aside, and `job-9` before `job-10`.

use std::cmp::Ordering;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Natural<'a>(pub &'a str);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part<'a> {
    /// With no leading zeros, the longer number is the larger one.
    Number {
        length: usize,
        digits: &'a str,
    },
    Character(char),
}

impl<'a> Natural<'a> {
    fn parts(self) -> impl Iterator<Item = Part<'a>> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let first = rest.chars().next()?;
            if !first.is_ascii_digit() {
                rest = &rest[first.len_utf8()..];
                return first.to_lowercase().next().map(Part::Character);
            }
            let (number, after) =
                rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
            rest = after;
            let digits = number.trim_start_matches('0');
            let length = digits.len();
            Some(Part::Number { length, digits })
        })
    }
}

impl Ord for Natural<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let order = self.parts().cmp(other.parts());
        order.then_with(|| self.0.cmp(other.0))
    }
}

impl PartialOrd for Natural<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::Natural;

    #[test]
    fn numbers_count_by_value_and_case_does_not_count() {
        let ordered = [
            "",
            "1.9.3",
            "1.20",
            "1.20.5",
            "2.3.0",
            "apple",
            "job-9",
            "job-010",
            "Job-11",
            "job-99999999999999999999999",
            "Zebra",
        ];
        assert!(ordered.map(Natural).is_sorted_by(|a, b| a < b));
    }
}
