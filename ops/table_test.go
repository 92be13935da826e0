package ops

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/ops/internal/op"
)

var update = flag.Bool("update", false, "rewrite docs/operators.md")

const operatorsIntro = `# Operators

` + "`onnxsplit inspect MODEL` " + `names any operator of a model that is not among these %d. Such a model can still be split,
but not [run](runtime.md). A number is the first opset that is understood, where that is not 1. The last is 29 in ONNX's own
domain. The other domains have [notes](vendor-operators.md). This page is generated.
`

const operatorsMemory = `
## Memory in ONNX Runtime

A plan counts what ONNX Runtime's CPU kernels take beside their operands and results. The largest amounts:

| Operator | Takes |
|---|---|
| Where | Up to two copies of its result |
| Softmax, LogSoftmax or Hardmax along any axis but the last; GroupNormalization | Two copies of its operand |
| Sum, Mean, Min or Max of three or more; HardSwish, Mish, Swish, Gelu with a bias or after an Add | One copy of its result |
| Conv and pools on float32 pictures | Copies with the channels padded to blocks of 16, which neighbours share |
| ConvTranspose, ConvInteger, QLinearConv, Conv on dequantized values | The matrix of one sample's windows |
| Resize; a batch of matrix products | From 8 bytes for each position of an axis; 24 to 176 for each product |
| Attention operators | All scores. Plain float32 GroupQueryAttention, and MultiHeadAttention with no mask or cache, take only copies of their operands |
| LSTM, GRU, RNN | The gates of all steps |
| MatMulNBits | At accuracy_level 4, 8 more bytes for each block of the weight. Otherwise the whole weight in float32, unless it has 4 bits and no float zero points |
| MoE, QMoE | Copies of all tokens, and one expert's inner layer for them. With one scale a row, QMoE also takes one expert in float32, and at 4 bits up to 9 more bits for each weight |
| Forests, linear models and vocabularies of ai.onnx.ml | 13 to 216 bytes for each element of their lists |
| Most operators on float16 | float32 copies of all operands and results. Their weights double when they are loaded |
`

func operatorsPage() string {
	var page strings.Builder
	ids := op.Records()
	fmt.Fprintf(&page, operatorsIntro, len(ids))
	for i, id := range ids {
		newDomain := i == 0 || id.Domain != ids[i-1].Domain
		if newDomain {
			fmt.Fprintf(&page, "\n\n## %s\n", cmp.Or(id.Domain, "ai.onnx"))
		}
		if newDomain || id.Name[0] != ids[i-1].Name[0] {
			page.WriteString("\n- ")
		} else {
			page.WriteString(", ")
		}
		fmt.Fprintf(&page, "`%s`", id.Name)
		if id.Since > 1 {
			fmt.Fprintf(&page, " %d", id.Since)
		}
	}
	return strings.Replace(page.String(), "\n\n\n", "\n\n", 1) + "\n" + operatorsMemory
}

func TestOperatorsPage(t *testing.T) {
	const path = "../docs/operators.md"
	if *update {
		if err := os.WriteFile(path, []byte(operatorsPage()), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	if page, err := os.ReadFile(path); err != nil || strings.ReplaceAll(string(page), "\r\n", "\n") != operatorsPage() {
		t.Errorf("%s is stale (%v); run go test ./ops -run TestOperatorsPage -update", path, err)
	}
}
