//! Otsu's threshold.

/// Returns the threshold that maximises the between-class variance. The lower class includes it.
pub fn threshold(values: impl Iterator<Item = u8>) -> u8 {
    let mut histogram = [0.0f64; 256];
    values.for_each(|value| histogram[usize::from(value)] += 1.0);
    let count: f64 = histogram.iter().sum();
    let sum: f64 = histogram.iter().zip(0u32..).map(|(n, value)| n * f64::from(value)).sum();
    let mut lower_count = 0.0;
    let mut lower_sum = 0.0;
    let mut max_variance = 0.0;
    let mut best = 0..0;
    for value in 0..255u8 {
        lower_count += histogram[usize::from(value)];
        lower_sum += histogram[usize::from(value)] * f64::from(value);
        let upper_count = count - lower_count;
        let gap = (sum - lower_sum) / upper_count - lower_sum / lower_count;
        // The variance is NaN while either class is empty, so both comparisons below fail.
        let variance = lower_count * upper_count * gap * gap;
        if variance > max_variance {
            max_variance = variance;
            best = value..value;
        } else if variance == max_variance && max_variance > 0.0 {
            best.end = value;
        }
    }
    best.start.midpoint(best.end)
}

#[cfg(test)]
mod tests {
    use super::threshold;

    #[test]
    fn threshold_lies_between_the_classes() {
        assert_eq!(threshold([10, 10, 11, 9, 50, 51, 49].into_iter()), 29);
        assert_eq!(threshold([0, 255].into_iter()), 127);
        assert_eq!(threshold([7; 5].into_iter()), 0);
        assert_eq!(threshold(std::iter::empty()), 0);
    }
}
