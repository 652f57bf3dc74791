//! How a file numbers the pages of its channels, Z and T. Sizes and positions are in that order.

pub struct Axes {
    sizes: [usize; 3],
    strides: [usize; 3],
}

impl Axes {
    /// `order` names the axes, fastest first, by C, Z and T. `None` if one is missing from it.
    pub fn new(sizes: [usize; 3], order: &str) -> Option<Self> {
        let mut strides = [0; 3];
        let mut stride = 1;
        for axis in order.chars().filter_map(|letter| "CZT".find(letter)).take(3) {
            strides[axis] = stride;
            stride *= sizes[axis];
        }
        (!strides.contains(&0)).then_some(Self { sizes, strides })
    }

    pub fn planes(&self) -> usize {
        self.sizes[1] * self.sizes[2]
    }

    /// The file's number for a page.
    pub fn index(&self, position: [usize; 3]) -> usize {
        position.iter().zip(self.strides).map(|(at, stride)| at * stride).sum()
    }

    /// All positions in our order: the channels of plane 0 first, and Z faster than T.
    pub fn positions(&self) -> impl Iterator<Item = [usize; 3]> + use<> {
        let [channels, depth, _] = self.sizes;
        (0..channels * self.planes())
            .map(move |n| [n % channels, n / channels % depth, n / channels / depth])
    }
}
