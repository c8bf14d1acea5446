"""A trained model answers through the command line, with the default options."""


def test_smollm2_names_the_capital_of_france(cli):
    question = ["--prompt", "What is the capital of France?", "--temperature", 0, "--max-tokens", 16]
    answer = cli("run", "HuggingFaceTB/SmolLM2-135M-Instruct", *question).stdout
    assert answer.startswith("The capital of France is Paris")
