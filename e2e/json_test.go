package e2e_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

func init() {
	// json FILE PATH [OPERATOR VALUE] passes if a value at the path satisfies the comparison.
	commands["json"] = func(s *script, neg bool, args []string) {
		s.usage(len(args) == 2 || len(args) == 4, "[!] json FILE PATH [==|~|<|<=|>|>= VALUE]")
		values := s.lookUp(args[0], args[1])
		found := slices.ContainsFunc(values, func(value string) bool {
			if len(args) == 2 {
				return true
			}
			ok, err := compare(value, args[2], args[3])
			s.ts.Check(err)
			return ok
		})
		if found == neg {
			s.ts.Fatalf("%s is %q in\n%.4000s", args[1], values, s.ts.ReadFile(args[0]))
		}
	}
	commands["json-env"] = func(s *script, neg bool, args []string) {
		s.usage(!neg && len(args) == 3, "json-env VARIABLE FILE PATH")
		values := s.lookUp(args[1], args[2])
		if len(values) != 1 {
			s.ts.Fatalf("%s is %q, want one value", args[2], values)
		}
		s.ts.Setenv(args[0], values[0])
	}
}

// lookUp returns the values at a dotted path: strings as they are, anything else as compact JSON.
func (s *script) lookUp(file, path string) []string {
	data := []byte(s.ts.ReadFile(file))
	if !json.Valid(data) {
		s.ts.Fatalf("%s is not JSON: %.4000q", file, data)
	}
	s.ts.Check(validReportsIn(data))
	nodes := []json.RawMessage{data}
	for step := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' }) {
		var next []json.RawMessage
		for _, node := range nodes {
			next = append(next, children(node, step)...)
		}
		nodes = next
	}
	values := make([]string, len(nodes))
	for i, node := range nodes {
		var compact bytes.Buffer
		s.ts.Check(json.Compact(&compact, node))
		if values[i] = compact.String(); values[i][0] == '"' {
			s.ts.Check(json.Unmarshal(node, &values[i]))
		}
	}
	return values
}

// children takes one step: a key, an index, "*" for every element or "length" for their number.
func children(node json.RawMessage, step string) []json.RawMessage {
	var object map[string]json.RawMessage
	if json.Unmarshal(node, &object) == nil && object[step] != nil {
		return []json.RawMessage{object[step]}
	}
	var array []json.RawMessage
	if json.Unmarshal(node, &array) != nil || array == nil {
		return nil
	}
	switch step {
	case "*":
		return array
	case "length":
		return []json.RawMessage{[]byte(strconv.Itoa(len(array)))}
	}
	if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(array) {
		return array[i : i+1]
	}
	return nil
}

func compare(value, operator, operand string) (bool, error) {
	switch operator {
	case "==":
		return value == operand, nil
	case "~":
		return regexp.MatchString(operand, value)
	case "<", "<=", ">", ">=":
		left, leftErr := strconv.ParseFloat(value, 64)
		right, rightErr := strconv.ParseFloat(operand, 64)
		relation := []string{"<", "=", ">"}[cmp.Compare(left, right)+1]
		return strings.Contains(operator, relation), errors.Join(leftErr, rightErr)
	}
	return false, fmt.Errorf("unknown operator %q", operator)
}
