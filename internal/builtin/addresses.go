package builtin

import (
	"slices"
	"strings"
)

var (
	storeAddresses = strings.Fields(`VAULT_ADDR GCP_ENDPOINT_URL AZURE_KEYVAULT_URL`)
	otherAddresses = strings.Fields(`VAULT_TLS_SERVER_NAME GCE_METADATA_HOST AZURE_AUTHORITY_HOST AZURE_POD_IDENTITY_AUTHORITY_HOST
		AWS_CONTAINER_CREDENTIALS_FULL_URI AWS_EC2_METADATA_SERVICE_ENDPOINT HTTPS_PROXY HTTP_PROXY NO_PROXY https_proxy http_proxy no_proxy`)
	cas = strings.Fields(`VAULT_CACERT AWS_CA_BUNDLE SSL_CERT_FILE SSL_CERT_DIR`)
)

// IsAddress reports whether a parameter decides where a built-in sends its tokens, or whom it trusts there.
// An app cannot change such a parameter once the registry gives it, or gives the store's address.
func IsAddress(name string) bool {
	return IsStoreAddress(name) || slices.Contains(otherAddresses, name) || IsCA(name)
}

// IsStoreAddress reports whether a parameter is the address of a store itself.
func IsStoreAddress(name string) bool {
	return slices.Contains(storeAddresses, name) || strings.HasPrefix(name, "AWS_ENDPOINT_URL")
}

// IsCA reports whether a parameter takes the place of a registry entry's `ca`.
func IsCA(name string) bool { return slices.Contains(cas, name) }
