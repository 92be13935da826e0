//go:build onnxgo_cases

// These take long to compile, hence the tag.

package onnxgo_test

import (
	"slices"
	"testing"

	"github.com/owulveryck/onnx-go/backend/testbackend"
	_ "github.com/owulveryck/onnx-go/backend/testbackend/onnx"

	"github.com/onnxsplit/onnxsplit/internal/testaid/opstest"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/runtime/onnxgo"
)

// onnx-go allows an absolute error of 1e-6, which is less than one rounding of these results, and
// less than the four digits that RoiAlign's are written with. They are held to ONNX's own tolerance.
var rounded = []string{
	"TestPow", "TestReduceProdDefaultAxesKeepdimsRandom", "TestReduceSumSquareDefaultAxesKeepdimsRandom",
	"TestReduceSumSquareDoNotKeepdimsRandom", "TestReduceSumSquareKeepdimsRandom", "TestRoialign",
}

// TestCases runs onnx-go's own cases. It skips those that it cannot decode.
func TestCases(t *testing.T) {
	passed := 0
	for _, build := range testbackend.GetAllRegisteredTests() {
		c := build()
		if c.Title == "TestMaxunpoolExportWithOutputShape" { // the standard has since corrected its expected values
			continue
		}
		opset := must(onnxio.Parse(c.ModelB)).Opset("")
		if !slices.Contains(rounded, c.Title) {
			if t.Run(c.Title, c.RunTest(onnxgo.New(opset, runtime.Options{}), false)) && !c.Skipped {
				passed++
			}
			continue
		}
		got := must(run(opset, c.ModelB, c.Input...))
		if err := opstest.Close(must(onnxgo.FromGorgonia(got[0])), must(onnxgo.FromGorgonia(c.ExpectedOutput[0])), 1e-3, 1e-7); err != nil {
			t.Errorf("%s: %v", c.Title, err)
		}
	}
	if passed < 340 {
		t.Errorf("only %d cases passed", passed)
	}
}
