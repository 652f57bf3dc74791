# Set-up that the scripts share. Sourcing it changes nothing but PATH.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export PATH="$root/.venv/bin:$root/.tools/bin:$PATH:${CARGO_HOME:-$HOME/.cargo}/bin"

fail() {
    echo "error: $*" >&2
    exit 1
}

install_packages() {
    echo "Installing $*." >&2
    local sudo=()
    [ "$(id -u)" = 0 ] || sudo=(sudo)
    if command -v apt-get >/dev/null; then
        "${sudo[@]}" apt-get update -qq &&
            "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >/dev/null
    else
        "${sudo[@]}" dnf install -y -q "$@"
    fi || fail "cannot install $*. Without root, conda-forge has them: put them on PATH, and run this again."
}

# Installs each of the named programs that is missing, from the system package of the same name.
need() {
    local missing=()
    for program; do
        command -v "$program" >/dev/null || missing+=("$program")
    done
    [ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
}

need_compilers() {
    command -v cargo >/dev/null || fail "Rust is not installed: get it with rustup."
    need gcc g++ make cmake nasm
}

# Installs this checkout into .venv. The arguments go to pip.
need_package() {
    need_compilers
    need_venv
    echo "Installing tilecache into .venv. The first build takes a few minutes." >&2
    # setuptools would ship the files of earlier builds too.
    rm -rf "$root/build"
    "$root/.venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" "$root[openslide]"
}

# Installs conda-forge packages into .tools/NAME, unless it has them: need_conda NAME PACKAGE...
need_conda() {
    local prefix=$root/.tools/$1 conda
    shift
    [ "$(cat "$prefix/requested" 2>/dev/null)" != "$*" ] || return 0
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        { need micromamba && conda=micromamba; }
    echo "Installing $* into .tools." >&2
    rm -rf "$prefix"
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "$@" >/dev/null
    echo "$*" >"$prefix/requested"
}

need_s3_server() {
    command -v weed >/dev/null || need_conda s3 seaweedfs=4.18
}

# Compilers for x86-64 and aarch64 that link against glibc 2.28, and that glibc itself.
need_manylinux_toolchain() {
    need_conda manylinux rust=1.94.0 rust-std-aarch64-unknown-linux-gnu cmake make nasm \
        {gcc_impl_linux-{64,aarch64}=14,sysroot_linux-{64,aarch64}=2.28}
}

# wsidata needs older versions of some packages than the tests use, so it goes into an environment
# of its own, which falls back to .venv for the rest.
need_wsidata() {
    local prefix=$root/.tools/wsidata site='import site; print(site.getsitepackages()[0])'
    [ -x "$prefix/bin/pip" ] || python -m venv "$prefix"
    python -c "$site" >"$("$prefix/bin/python" -c "$site")/shared.pth"
    "$prefix/bin/python" -m pip install --quiet --disable-pip-version-check --no-warn-conflicts wsidata==0.12.0
}

need_venv() {
    [ ! -x "$root/.venv/bin/pip" ] || return 0
    python3 -c "import ensurepip" 2>/dev/null || install_packages python3-venv
    python3 -m venv --clear "$root/.venv"
}
