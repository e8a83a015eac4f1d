# shellcheck shell=bash
# Sourced by the other scripts: goes to the repository's root, and finds the tools that scripts/install has built.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
export JETBOX_TOOLS=${JETBOX_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/jetbox}
# The commit of the current release. Its migrations are frozen, and the public Rust API is compared with it.
export JETBOX_RELEASE=13c74c5
export PATH=$JETBOX_TOOLS/bin:$PATH

# run_tests CARGO_FLAG... -- [HARNESS_FLAG | FILTER]...
# Like `cargo test`, but fails if a filter selects no test that runs. Cargo takes that for a success.
run_tests() (
  log=$(mktemp)
  trap 'rm -f "$log"' EXIT
  cargo test "$@" | tee "$log" || exit
  while [[ $1 != -- ]]; do shift; done
  filters=()
  while (($#)); do
    case $1 in
      --list) exit ;;
      --skip | --test-threads | --color | --format) shift ;;
      -*) ;;
      *) filters+=("$1") ;;
    esac
    shift
  done
  ran=$(sed -n '/ \.\.\. ignored/d; s/^test \(.*\) \.\.\. .*/\1/p' "$log")
  # A run without filters needs a test too.
  for filter in "${filters[@]:-}"; do
    if [[ -z $ran || $ran != *"$filter"* ]]; then
      echo "No test ran${filter:+ whose name contains $filter}. Those marked #[ignore] need scripts/test --all." >&2
      exit 1
    fi
  done
)
