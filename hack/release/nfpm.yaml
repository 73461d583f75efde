# The packages that hack/dist builds. It sets the variables.
name: cgrun
arch: ${ARCH}
version: ${VERSION}
section: admin
maintainer: The cgrun maintainers
description: |-
  Command runner that proves it left nothing behind
  cgrun runs a command in its own cgroup, with time and resource limits and an
  optional sandbox. When it returns, no process of the command is alive.
recommends: [bubblewrap]
rpm:
  buildhost: localhost
contents:
  - {src: "${TREE}/bin/cgrun", dst: /usr/bin/cgrun, expand: true}
  - {src: "${TREE}/lib/systemd/system/*", dst: /usr/lib/systemd/system/, expand: true}
  - {src: "${TREE}/share/cgrun", dst: /usr/share/cgrun, type: tree, expand: true}
  - {src: "${TREE}/share/doc/cgrun", dst: /usr/share/doc/cgrun, type: tree, expand: true}
  # Each format has its own place for licences, which is kept where documentation is left out.
  - {src: "${TREE}/share/licenses/cgrun/NOTICES", dst: /usr/share/doc/cgrun/copyright, packager: deb, expand: true}
  - {src: "${TREE}/share/licenses/cgrun/NOTICES", dst: /usr/share/licenses/cgrun/NOTICES, type: license, packager: rpm, expand: true}
  - {dst: /usr/share/licenses/cgrun, type: dir, packager: rpm}
  - {src: "${TREE}/share/man/man1/*", dst: /usr/share/man/man1/, expand: true}
  - {src: "${TREE}/share/bash-completion/completions/cgrun", dst: /usr/share/bash-completion/completions/cgrun, expand: true}
  - {src: "${TREE}/share/fish/vendor_completions.d/cgrun.fish", dst: /usr/share/fish/vendor_completions.d/cgrun.fish, expand: true}
  - {src: "${TREE}/share/zsh/site-functions/_cgrun", dst: /usr/share/zsh/vendor-completions/_cgrun, packager: deb, expand: true}
  - {src: "${TREE}/share/zsh/site-functions/_cgrun", dst: /usr/share/zsh/site-functions/_cgrun, packager: rpm, expand: true}
