// Package ops defines each operator once, in a record: its schema by opset, its shape rule, its cost,
// how it may be cut, and its kernel. Shape inference, the planner, the splitter, the runtime and the
// check all read these records.
//
// This package is the door to them, and importing it registers every operator. Behind it, under
// internal, imports run from the bottom of this list to the top:
//
//	schema      what onnx and ONNX Runtime declare of each operator, generated from them
//	op          the record of an operator, and what its rules and its kernel are written with
//	infer       inference over a whole graph
//	standard    the operators of ONNX's default domain, a file for each family
//	ml          those of ai.onnx.ml
//	microsoft   those of ONNX Runtime's domains
//	graphcore   those of PopART
//	fuse        patterns that join several nodes into one step
//	optest      what the tests of operators share
//
// # Adding an operator
//
//  1. Register an op.Record in the file of its family. Its schema is found by its name. Bind decodes attributes and
//     opset differences once, and returns the rules: Infer and Run at least. n.Uses marks an attribute that a rule
//     reads later, and n.Ignore one that has no effect. A rule refuses an invalid node with op.Failf, and a valid form
//     that it does not implement with op.Lackf.
//  2. State its traits with With (op/traits.go). Set Moves if it only moves elements, and Widens to compute half
//     precision in float32. Define it through other operators with c.Eval where that is short.
//  3. Give it Factors if a cut can pass through it, and a row in transform/splitter_test.go, which cuts every factor
//     at random points. Without factors it stays whole, which is always right.
//  4. Test its results, and add a node to specimens_test.go unless it is plainly elementwise. That node is run with
//     extreme attributes and operands, and shows whether the record agrees with its schema and its traits.
//  5. Give it a line in testdata/scratch.txt, measure that in ONNX Runtime with bench/scratch.py, and give it Scratch
//     if it takes working memory. A test holds each estimate to at most a MiB under its figure.
//  6. Refresh docs/operators.md with go test ./ops -run TestOperatorsPage -update.
//
// # Following a new release of onnx or ONNX Runtime
//
//  1. Raise the versions in .ci/requirements.txt, install them, and run go generate in schema.
//  2. Run go test ./ops, which names each new attribute of a standard operator that its record does not read.
//  3. Read the changes to the operators' text and their new inputs, since the table shows no change of meaning.
//     Note such a change in the record's Revised, so that no function's body is moved across it.
package ops
