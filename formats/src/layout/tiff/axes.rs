//! The order of a file's pages of channels, Z and T. Sizes and positions are `[channel, z, t]`.

pub struct Axes {
    sizes: [usize; 3],
    strides: [usize; 3],
}

impl Axes {
    /// `order` lists the letters C, Z and T, fastest axis first. `None` if one of them is missing.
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

    /// The index in the file of the page at `position`.
    pub fn index(&self, position: [usize; 3]) -> usize {
        position.iter().zip(self.strides).map(|(at, stride)| at * stride).sum()
    }

    /// All positions in pyramid order: channels vary fastest, then Z, then T.
    pub fn positions(&self) -> impl Iterator<Item = [usize; 3]> + use<> {
        let [channels, depth, _] = self.sizes;
        (0..channels * self.planes())
            .map(move |n| [n % channels, n / channels % depth, n / channels / depth])
    }
}
