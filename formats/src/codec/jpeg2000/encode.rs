//! Encodes codestreams with OpenJPEG, for tests and fuzzers.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::zeroed;
use std::slice;

use openjpeg_sys as sys;

use super::openjpeg::Owned;

/// The coding parameters for a codestream of 8-bit samples.
#[derive(Clone, Copy, Debug)]
pub struct Jpeg2000Params {
    /// The image's width and height in pixels.
    pub size: [u32; 2],
    /// The number of components.
    pub samples: usize,
    /// The horizontal and vertical subsampling of all components but the first.
    pub subsampling: [u32; 2],
    /// Whether to apply the multiple component transform to the first three components.
    pub uses_mct: bool,
    /// The number of wavelet decomposition levels.
    pub levels: u32,
    /// The base-2 logarithms of a code block's width and height.
    pub block: [u32; 2],
    /// The base-2 logarithms of a precinct's width and height at the highest resolution.
    pub precinct: Option<[u32; 2]>,
    /// The progression order: 0 to 4 for LRCP, RLCP, RPCL, PCRL and CPRL.
    pub progression: u8,
    /// The number of quality layers.
    pub layers: usize,
    /// Whether to use the reversible 5/3 wavelet rather than the 9/7.
    pub is_reversible: bool,
    /// The compression ratio with all layers included.
    pub ratio: u32,
}

unsafe extern "C" fn write(buffer: *mut c_void, count: usize, out: *mut c_void) -> usize {
    // SAFETY: OpenJPEG passes `count` bytes, and the vector that `encode` registered.
    unsafe { (*out.cast::<Vec<u8>>()).extend(slice::from_raw_parts(buffer.cast::<u8>(), count)) };
    count
}

impl Jpeg2000Params {
    /// Encodes the image `sample(x, y, component)`. Panics if OpenJPEG refuses the parameters.
    pub fn encode(&self, sample: impl Fn(u32, u32, u32) -> u8) -> Vec<u8> {
        let mut shapes: Vec<_> = (0..self.samples).map(|number| self.shape(number)).collect();
        let mut parameters = self.parameters();
        let mut out = Vec::new();
        // SAFETY: the calls come in the order that OpenJPEG documents, on objects checked for null.
        // Each component has room for its shape, and `out` outlives the stream.
        unsafe {
            let space = sys::COLOR_SPACE::OPJ_CLRSPC_UNSPECIFIED;
            let image = sys::opj_image_create(shapes.len() as u32, shapes.as_mut_ptr(), space);
            let image = Owned(image, sys::opj_image_destroy);
            let codec = sys::opj_create_compress(sys::CODEC_FORMAT::OPJ_CODEC_J2K);
            let codec = Owned(codec, sys::opj_destroy_codec);
            let stream = Owned(sys::opj_stream_create(1 << 16, 0), sys::opj_stream_destroy);
            assert!(!image.0.is_null() && !codec.0.is_null() && !stream.0.is_null());
            [(*image.0).x1, (*image.0).y1] = self.size;
            for (number, shape) in shapes.iter().enumerate() {
                let data = (*(*image.0).comps.add(number)).data;
                for at in 0..shape.w * shape.h {
                    let value = sample(at % shape.w, at / shape.w, number as u32);
                    data.add(at as usize).write(value.into());
                }
            }
            sys::opj_stream_set_user_data(stream.0, (&raw mut out).cast(), None);
            sys::opj_stream_set_write_function(stream.0, Some(write));
            assert!(
                sys::opj_setup_encoder(codec.0, &raw mut parameters, image.0) != 0
                    && sys::opj_start_compress(codec.0, image.0, stream.0) != 0
                    && sys::opj_encode(codec.0, stream.0) != 0
                    && sys::opj_end_compress(codec.0, stream.0) != 0,
                "OpenJPEG cannot write {self:?}"
            );
        }
        out
    }

    fn shape(&self, component: usize) -> sys::opj_image_cmptparm_t {
        let [dx, dy] = if component == 0 { [1, 1] } else { self.subsampling };
        let w = self.size[0].div_ceil(dx);
        let h = self.size[1].div_ceil(dy);
        sys::opj_image_cmptparm_t { dx, dy, w, h, x0: 0, y0: 0, prec: 8, bpp: 8, sgnd: 0 }
    }

    fn parameters(&self) -> sys::opj_cparameters_t {
        use sys::PROG_ORDER::*;
        // SAFETY: all-zero bytes are a valid parameter struct, which the call then fills.
        let mut parameters = unsafe {
            let mut parameters = zeroed();
            sys::opj_set_default_encoder_parameters(&raw mut parameters);
            parameters
        };
        parameters.tcp_mct = self.uses_mct as _;
        parameters.numresolution = self.levels as i32 + 1;
        [parameters.cblockw_init, parameters.cblockh_init] = self.block.map(|side| 1 << side);
        if let Some([width, height]) = self.precinct {
            parameters.csty |= 1;
            parameters.res_spec = 1;
            parameters.prcw_init[0] = 1 << width;
            parameters.prch_init[0] = 1 << height;
        }
        parameters.prog_order =
            [OPJ_LRCP, OPJ_RLCP, OPJ_RPCL, OPJ_PCRL, OPJ_CPRL][usize::from(self.progression)];
        parameters.irreversible = i32::from(!self.is_reversible);
        parameters.cp_disto_alloc = 1;
        parameters.tcp_numlayers = self.layers as i32;
        for layer in 0..self.layers {
            parameters.tcp_rates[layer] = (self.ratio << (self.layers - 1 - layer)) as f32;
        }
        parameters
    }
}
