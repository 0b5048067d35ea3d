# With these settings syft asks no host but the release's registry.
check-for-app-update: false
golang:
  # The build has just put every module there.
  search-local-mod-cache-licenses: true
# List every file with its checksum. The chart has no packages, so its SBOM would be empty.
file:
  metadata:
    selection: all
