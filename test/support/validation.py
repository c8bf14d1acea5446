"""Khronos' validation layer, with its synchronisation checks, writing to a file."""

LAYER = "VK_LAYER_KHRONOS_validation"
SETTINGS = {
    "debug_action": "VK_DBG_LAYER_ACTION_LOG_MSG",
    "report_flags": "error,warn",
    "duplicate_message_limit": "0",
    "enable_message_limit": "false",
    # Debian 12's layer knows only this spelling. Later ones take it, with a note that the filter drops.
    "enables": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
    "message_id_filter": "VALIDATION-SETTINGS",
}


class Validation:
    """`environment` must be set before the process starts Vulkan."""

    def __init__(self, folder):
        self.log, self.seen, file = folder / "log", 0, folder / "vk_layer_settings.txt"
        settings = SETTINGS | {"log_filename": self.log}
        file.write_text("".join(f"khronos_validation.{name} = {value}\n" for name, value in settings.items()))
        self.environment = {"VK_INSTANCE_LAYERS": LAYER, "VK_LAYER_SETTINGS_PATH": str(file)}

    def new_reports(self):
        text = self.log.read_text(errors="replace")
        new, self.seen = text[self.seen :], len(text)
        return new
