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
    if [ ! -x "$root/.venv/bin/pip" ]; then
        python3 -c "import ensurepip" 2>/dev/null || install_packages python3-venv
        python3 -m venv --clear "$root/.venv"
    fi
    echo "Installing tilecache into .venv. The first build takes a few minutes." >&2
    # setuptools would ship the files of earlier builds too.
    rm -rf "$root/build"
    "$root/.venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" "$root[openslide]"
}

# SeaweedFS, from conda-forge.
need_s3_server() {
    if command -v weed >/dev/null || [ -x "$root/.tools/s3/bin/weed" ]; then
        return
    fi
    local conda
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        { need micromamba && conda=micromamba; }
    echo "Installing SeaweedFS into .tools." >&2
    "$conda" create --yes --quiet --prefix "$root/.tools/s3" --override-channels -c conda-forge seaweedfs=4.18 >/dev/null
}
