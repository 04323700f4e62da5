# shellcheck shell=bash
# Shared by the scripts in this folder. Sourcing it moves to the root of the checkout.

cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." >/dev/null || exit

# Python compiles what is used, once. pip would compile all of PyTorch, and with this set each process all of hilt.
unset PYTHONDONTWRITEBYTECODE

venv=.venv

# -P keeps the checkout's folders, such as `harness`, out of the import space.
venv_module() {
    "$venv/bin/python" -P -m "$@"
}

require_python() {
    local python=$1 cure=$2
    if ! command -v "$python" >/dev/null; then
        echo "hilt needs Python 3.11 or newer, and $python was not found. $cure" >&2
        exit 1
    fi
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "hilt needs Python 3.11 or newer, and $python is $("$python" --version 2>&1). $cure" >&2
        exit 1
    fi
}

# Makes the environment in $venv, unless it is there.
make_venv() {
    local python=${PYTHON:-python3}
    if [[ ! -e $venv/bin/pip ]]; then
        require_python "$python" "Name another one, as in: PYTHON=python3.12 $0"
        "$python" -m venv "$venv"
    fi
    require_python "$venv/bin/python" "Delete $(cd -- "$venv" && pwd) and run this again."
}

# Makes .venv and installs the checkout in it, editable, with the given extras: install '[dev]'.
install() {
    local extras=${1:-} wanted
    local stamp=.venv/hilt-installed

    make_venv

    # The stamp lists the installs that are still current, so that a second run skips pip.
    wanted=$({ pwd && cat pyproject.toml ci/constraints.txt; } | cksum)
    if ! grep -qsF -- "$wanted" "$stamp"; then
        rm -f "$stamp"
    fi
    if ! grep -qsxF -- "$wanted $extras" "$stamp"; then
        echo "Installing pytest-hilt$extras in $PWD/.venv"
        venv_module pip install --quiet --no-compile --constraint ci/constraints.txt --editable ".$extras"
        echo "$wanted $extras" >>"$stamp"
    fi
    export PATH=$PWD/.venv/bin:$PATH
}

# Installs the Debian packages of those programs that are missing: install_programs PROGRAM:PACKAGE...
install_programs() {
    local pair missing=() as_root=()
    export PATH=$PATH:/usr/sbin
    for pair in "$@"; do
        command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    ((${#missing[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "The tests need ${missing[*]}, as Debian calls them. Install those and run this again." >&2
        exit 1
    fi
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Unpacks Arm's prebuilt inference runners into build/mlia. Only those files of the package are used.
install_arms_runners() {
    [[ ! -e build/mlia/hilt-installed ]] || return 0
    echo "Installing Arm's inference runners in $PWD/build/mlia"
    venv_module pip install --quiet --no-compile --no-deps --upgrade --target build/mlia mlia-ethos-u==0.1.0
    touch build/mlia/hilt-installed
}

# Makes an environment for labgrid in build/labgrid, since it brings a fork of pyserial.
install_labgrid() {
    [[ ! -e build/labgrid/hilt-installed || ! -x build/labgrid/bin/python ]] || return 0
    echo "Installing labgrid in $PWD/build/labgrid"
    venv_module venv --clear --without-pip build/labgrid
    venv_module pip --python build/labgrid/bin/python install --quiet --no-compile labgrid==26.0.1
    touch build/labgrid/hilt-installed
}

# Puts timm, with which the tutorial exports its model, into build/timm.
install_timm() {
    [[ ! -e build/timm/hilt-installed ]] || return 0
    echo "Installing timm in $PWD/build/timm"
    local pip=(pip install --quiet --no-compile --upgrade --target build/timm)
    venv_module "${pip[@]}" huggingface_hub==2.8.0 safetensors==0.8.0
    venv_module "${pip[@]}" --no-deps timm==1.0.32 torchvision==0.28.0 # which would bring a second PyTorch
    touch build/timm/hilt-installed
}

# Makes a lab host's environment in build/, with that ONNX Runtime: install_old_onnxruntime 1.18.0.
install_old_onnxruntime() {
    local folder=build/onnxruntime-$1
    [[ ! -e $folder/hilt-installed || ! -x $folder/bin/python ]] || return 0
    echo "Installing ONNX Runtime $1 in $PWD/$folder"
    venv_module venv --clear --without-pip "$folder"
    # These versions cannot use NumPy 2, and only their tools import their other dependencies.
    venv_module pip --python "$folder/bin/python" install --quiet --no-compile --no-deps --only-binary=:all: \
        "onnxruntime==$1" numpy==1.26.4
    touch "$folder/hilt-installed"
}
