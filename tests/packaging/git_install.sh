#!/usr/bin/env bash
# Installs the last commit by its git URL, and uses it in a new environment.
source "$(dirname "$0")/common.sh"

url=git+file://localhost$root # After a name, an older pip takes only a URL with a host.
new_environment user --no-cache-dir "$url"
check_installation user "$url"
