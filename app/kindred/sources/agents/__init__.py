"""The agents' reports into edges and measured figures. It opens no port."""
