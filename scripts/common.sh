# shellcheck shell=bash
# Sourced by the other scripts: goes to the repository's root, and finds the tools that scripts/install has built.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
export JETBOX_TOOLS=${JETBOX_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/jetbox}
# Every later release must compile this commit's examples.
export JETBOX_FIRST_RELEASE=9b4fac5
export PATH=$JETBOX_TOOLS/bin:$PATH
