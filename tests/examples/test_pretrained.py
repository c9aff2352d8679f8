from pathlib import Path

from support.frameworks import require_modules, run_cases


def test_pretrained_models_agree_with_pytorch():
    require_modules("huggingface_hub", "tokenizers", "torch", "transformers")
    run_cases(Path(__file__).with_name("pretrained_cases.py"), HF_HUB_DISABLE_TELEMETRY="1")
