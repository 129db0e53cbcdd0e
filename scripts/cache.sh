# shellcheck shell=bash
# Installing a program into the cache. Source it after common.sh.

# install_once SOURCE PACKAGE DIR: calls from_SOURCE PACKAGE DIR, unless that has succeeded before.
install_once() {
    [[ ! -e $3/.complete ]] || return 0
    # Tests that run side by side all ask at once.
    {
        flock 9
        [[ ! -e $3/.complete ]] || return 0
        step "installing $2"
        rm -rf "$3"
        "from_$1" "$2" "$3" >&2
        touch "$3/.complete"
    } 9>"$CACHE/$1.lock"
}

from_conda() {
    have micromamba || die "install micromamba: $1 comes from conda-forge"
    micromamba create -y -q -p "$2" -c conda-forge --no-deps "$1"
}
