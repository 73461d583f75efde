#!/bin/bash
# Runs on a fresh test host, with the output of hack/dist in /job: installed.sh VERSION
set -euxo pipefail
version=$1
arch=$(dpkg --print-architecture)
cd /job
sha256sum --check --quiet SHA256SUMS

dpkg --install ./*_"$arch".deb
[[ $(command -v cgrun) == /usr/bin/cgrun && $(cgrun --version) == *"$version"* ]]

as-alice mkdir /home/alice/project
cd /home/alice/project
as-alice cgrun --sandbox --report ../report.json -- sh -c 'echo written >here && ! touch /usr/elsewhere'
[[ $(<here) == written ]]
jq -e '.cleanup.verdict == "clean" and .sandbox != null' ../report.json
run=$(as-alice cgrun open --sandbox)
[[ $(as-alice cgrun exec "$run" -- cat here) == written ]]
as-alice cgrun stop "$run"
as-alice env PYTHONPATH=/usr/share/cgrun/python python3 -c 'import cgrun
with cgrun.open(sandbox=True) as run: assert run.exec(["cat", "here"]).stdout == "written\n"'

[[ $(man cgrun-run) == *--outer-timeout* && $(man cgrun-gc) == *abandoned* ]]
[[ $(zsh -fc 'autoload -U compinit; compinit -u -d /tmp/dump; echo $_comps[cgrun]') == _cgrun ]]
[[ -s /usr/share/fish/vendor_completions.d/cgrun.fish && -s /usr/share/doc/cgrun/configs/report.schema.json ]]

# Prints what bash offers at the end of a line.
# shellcheck disable=SC2016 # the inner shell expands them
offers() {
	as-alice bash -c 'source /usr/share/bash-completion/bash_completion; __load_completion cgrun
		COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMP_LINE="$*"; COMP_POINT=${#COMP_LINE}
		__start_cgrun; echo "${COMPREPLY[@]}"' bash "$@" 2>/dev/null
}
id=$(jq -r .id ../report.json)
[[ $(offers cgrun inspect "${id::4}") == "$id"* && $(offers cgrun run --profile age) == agent* ]]

systemctl daemon-reload
systemctl start cgrun-gc.service
[[ $(systemctl is-enabled cgrun-gc.timer || true) == disabled ]]

dpkg --purge cgrun
[[ ! -e /usr/bin/cgrun && ! -e /usr/share/cgrun ]]

tar -C /usr/local --strip-components=1 -xf /job/*_"$arch".tar.gz
hash -r
[[ $(command -v cgrun) == /usr/local/bin/cgrun && $(man cgrun) == *--outer-timeout* ]]
cgrun -- true
systemctl daemon-reload
systemctl start cgrun-gc.service
