package login

import (
	"fmt"
	"strings"
	"unicode"

	"muster/internal/auth/aclapi"
	"muster/internal/auth/login/jwtauth"
)

// nomadNameFormat is the TokenNameFormat that the Nomad API fills in.
const nomadNameFormat = "${auth_method_type}-${auth_method_name}"

// checkNameFormat refuses a TokenNameFormat that names what no login has.
func (m *Method) checkNameFormat() error {
	if len(m.TokenNameFormat) > aclapi.MaxName {
		return fmt.Errorf("TokenNameFormat is longer than %d bytes", aclapi.MaxName)
	}
	for _, written := range placeholder.FindAllString(m.TokenNameFormat, -1) {
		name := attributeIn(written)
		known := name == "auth_method_type" || name == "auth_method_name" || m.sampleValue(name) != ""
		if !known || !strings.HasSuffix(written, "}") {
			return fmt.Errorf("TokenNameFormat has %q, which is not auth_method_type, auth_method_name or a mapped value", written)
		}
	}
	return nil
}

// tokenName fills in a TokenNameFormat. Users choose some of their claims, so what cannot be printed is dropped.
func (m *Method) tokenName(format string, attributes jwtauth.Attributes) string {
	name := placeholder.ReplaceAllStringFunc(format, func(written string) string {
		switch attribute := attributeIn(written); attribute {
		case "auth_method_type":
			return m.shownType()
		case "auth_method_name":
			return m.Name
		default:
			return attributes.Text(attribute)
		}
	})
	name = strings.Join(strings.FieldsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }), "")
	return strings.ToValidUTF8(name[:min(len(name), aclapi.MaxName)], "")
}

// shownType returns the method's type as the API that made it spells it.
func (m *Method) shownType() string {
	if m.isNomads() {
		return m.nomadType()
	}
	return string(m.Type)
}
