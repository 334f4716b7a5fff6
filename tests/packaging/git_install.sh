#!/usr/bin/env bash
# Installs the last commit by its git URL, and uses it in a new environment.
source "$(dirname "$0")/common.sh"

new_environment user --no-cache-dir "git+file://$root"
check_installation user "git+file://$root"
